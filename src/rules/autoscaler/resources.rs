//! Amounts of what pods ask for and nodes offer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::autoscaling::NVIDIA_GPU;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub millicores: u64,
    pub memory: u64,
    pub pods: u64,
    /// GPUs, huge pages, local storage and the like. None is zero.
    pub other: BTreeMap<String, u64>,
}

/// A Kubernetes quantity, such as `1500m`, `8Gi` or `1e3`.
fn quantity(text: &str) -> Option<f64> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024f64.powi(n)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut units = binary.chain(decimal.map(|(unit, n)| (unit, 1000f64.powi(n))));
    units.find_map(|(unit, scale)| Some(text.trim().strip_suffix(unit)?.parse::<f64>().ok()? * scale))
}

impl Resources {
    /// Sets one resource from a quantity. One that cannot be read is left as it was.
    pub fn set(&mut self, name: &str, text: &str) {
        let Some(amount) = quantity(text) else { return };
        match (name, amount.round() as u64) {
            ("cpu", _) => self.millicores = (amount * 1000.0).round() as u64,
            ("memory", whole) => self.memory = whole,
            ("pods", whole) => self.pods = whole,
            (_, 0) => drop(self.other.remove(name)),
            (_, whole) => drop(self.other.insert(name.into(), whole)),
        }
    }

    pub fn get(&self, name: &str) -> u64 {
        self.other.get(name).copied().unwrap_or(0)
    }

    pub fn gpus(&self) -> u64 {
        self.get(NVIDIA_GPU).saturating_add(self.get("amd.com/gpu"))
    }

    pub fn combine(&mut self, with: &Self, by: impl Fn(u64, u64) -> u64) {
        self.millicores = by(self.millicores, with.millicores);
        self.memory = by(self.memory, with.memory);
        self.pods = by(self.pods, with.pods);
        for (name, &amount) in &with.other {
            self.other.insert(name.clone(), by(self.get(name), amount));
        }
    }

    pub fn take(&mut self, requests: &Self, times: u32) {
        self.combine(requests, |left, each| left.saturating_sub(each.saturating_mul(times.into())));
    }

    /// How many times `requests` fit, and the resource that runs out first.
    pub fn holds<'a>(&self, requests: &'a Self) -> (u32, &'a str) {
        let usual = [
            ("cpu", self.millicores, requests.millicores),
            ("memory", self.memory, requests.memory),
            ("pods", self.pods, requests.pods),
        ];
        let other = requests.other.iter().map(|(name, &each)| (name.as_str(), self.get(name), each));
        let times =
            usual.into_iter().chain(other).filter_map(|(name, left, each)| Some((left.checked_div(each)?, name)));
        let (times, name) = times.min_by_key(|(times, _)| *times).unwrap_or((u64::MAX, ""));
        (times.try_into().unwrap_or(u32::MAX), name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation() {
        for (text, amount) in [("1500m", 1.5), ("2Ki", 2048.0), ("3M", 3e6), ("1e3", 1e3), ("2E", 2e18), ("0.5", 0.5)] {
            assert_eq!(quantity(text), Some(amount), "{text}");
        }
        assert_eq!(quantity("8 gigs"), None);
    }
}
