//! What a process has used, as Linux and its own metrics tell it.

use crate::support::Process;

pub struct Usage {
    pub mib: f64,
    pub peak_mib: f64,
    pub cpu_seconds: f64,
}

impl Usage {
    pub fn of(process: u32) -> Self {
        const TICKS_PER_SECOND: f64 = 100.0;
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
        let (status, stat) = (read("status"), read("stat"));
        let mib = |key: &str| {
            let kib = status.split_once(key).unwrap().1.split_whitespace().next().unwrap();
            kib.parse::<f64>().unwrap() / 1024.0
        };
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        let ticks: f64 = ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        Self { mib: mib("VmRSS:"), peak_mib: mib("VmHWM:"), cpu_seconds: ticks / TICKS_PER_SECOND }
    }
}

/// The bound, in milliseconds, of the histogram bucket that holds the 99th percentile.
pub fn event_to_command_p99(daemon: &Process) -> f64 {
    let metrics = daemon.ask("GET /metrics").unwrap().1;
    let buckets = metrics.lines().filter_map(|line| {
        let (bound, count) =
            line.strip_prefix("machinist_event_to_command_seconds_bucket{le=\"")?.split_once("\"} ")?;
        Some((bound.parse::<f64>().ok()?, count.parse::<f64>().ok()?))
    });
    let buckets: Vec<_> = buckets.collect();
    let all = buckets.last().expect("the daemon serves the histogram").1;
    buckets.iter().find(|(_, count)| *count >= 0.99 * all).unwrap().0 * 1000.0
}

pub fn journal_mib(daemon: &Process) -> f64 {
    let metrics = daemon.ask("GET /metrics").unwrap().1;
    let bytes = metrics.lines().find_map(|line| line.strip_prefix("machinist_journal_size_bytes ")).unwrap();
    bytes.parse::<f64>().unwrap() / f64::from(1 << 20)
}
