//! Spreads a long read over the cores, and keeps its order.

use std::{
    collections::VecDeque,
    sync::mpsc::{Receiver, Sender, channel},
    thread,
};

use anyhow::Result;

/// A short read is over before threads would have started.
const ALONE: usize = 4;
/// Jobs in flight for each thread, which bounds the memory that results take.
const AHEAD: usize = 3;

/// More than this only wait for the one thread that takes the results.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, |cores| cores.get().min(8))
}

/// Gives `take` the result of `work` on each job, in order, up to the first error.
pub fn map<J: Send, T: Send>(
    threads: usize,
    mut jobs: impl Iterator<Item = Result<J>>,
    work: impl Fn(J) -> Result<T> + Sync,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let work = |job: Result<J>| work(job?);
    let alone = if threads > 1 { ALONE } else { usize::MAX };
    jobs.by_ref().take(alone).try_for_each(|job| take(work(job)?))?;
    thread::scope(|scope| {
        let (mut workers, mut owed) = (Vec::<(Sender<_>, Receiver<_>)>::new(), VecDeque::<usize>::new());
        let mut jobs = jobs.zip((0..threads).cycle()).fuse();
        loop {
            for (job, worker) in jobs.by_ref().take(AHEAD * threads - owed.len()) {
                if worker == workers.len() {
                    let ((give, given), (done, results)) = (channel(), channel());
                    scope.spawn(move || given.into_iter().all(|job| done.send(work(job)).is_ok()));
                    workers.push((give, results));
                }
                workers[worker].0.send(job).unwrap_or_else(|_| panic!("a worker has panicked"));
                owed.push_back(worker);
            }
            let Some(worker) = owed.pop_front() else { return Ok(()) };
            take(workers[worker].1.recv().expect("a worker does not panic")?)?;
        }
    })
}
