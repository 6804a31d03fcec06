//! The stored formats, one module each, and the runner that brings a journal up to the newest.
//!
//! bincode is positional, so a released format's types never change. A new format freezes a copy of the old types in
//! the old format's module and converts them on read. Its step rewrites only derived data, such as saved state:
//! history stays as written, or its hashes would no longer hold.

mod v1;

use anyhow::Result;

use crate::journal::Live;

/// Turns a store of the format before into this one. A step must be safe to repeat, as a crash may interrupt it.
pub type Step = fn(&Live) -> Result<()>;

/// The step at index `n` makes format `n + 1`.
pub const STEPS: &[Step] = &[v1::create];

pub const FORMAT: u32 = STEPS.len() as u32;

/// Runs the steps after format `from`. `reached` records each format once its step is on disk.
pub fn run(steps: &[Step], store: &Live, from: u32, mut reached: impl FnMut(u32) -> Result<()>) -> Result<()> {
    for (step, format) in steps.iter().zip(1..).skip(from as usize) {
        step(store)?;
        reached(format)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_later_steps_run_and_a_failed_one_is_not_counted() {
        let folder = tempfile::tempdir().unwrap();
        let store = Live::open(folder.path()).unwrap();
        let steps: [Step; 4] = [|_| panic!("already done"), |_| Ok(()), |_| anyhow::bail!("no room"), |_| Ok(())];
        let mut reached = Vec::new();
        let result = run(&steps, &store, 1, |format| {
            reached.push(format);
            Ok(())
        });
        assert_eq!((result.unwrap_err().to_string().as_str(), reached), ("no room", vec![2]));
    }
}
