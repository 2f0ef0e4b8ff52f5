//! One of several equal shares of a sweep.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const MAX_SHARDS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Shard {
    /// From 1 to `count`.
    pub number: usize,
    pub count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    /// Whether the task that was dealt this number is in this share.
    pub fn has(self, deal: usize) -> bool {
        deal % self.count + 1 == self.number
    }

    /// Its name in a folder.
    pub fn stem(self) -> String {
        format!("{}-of-{}", self.number, self.count)
    }

    pub fn of_stem(stem: &str) -> Option<Self> {
        stem.replace("-of-", "/").parse().ok()
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self::WHOLE
    }
}

impl FromStr for Shard {
    type Err = String;

    /// Kubernetes counts from 0 and most CI from 1. With 0/N the same as N/N, both cover every task.
    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((0, count @ 1..=MAX_SHARDS)) => Ok(Self { number: count, count }),
            Some((number, count @ 1..=MAX_SHARDS)) if number <= count => Ok(Self { number, count }),
            _ => Err(format!(
                "write I/N, such as 2/4, with N from 1 to {MAX_SHARDS} and I no more than N"
            )),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.number, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_from_zero_or_one_covers_each_task_once() {
        for first in [0, 1] {
            let shards: Vec<Shard> =
                (first..first + 3).map(|i| format!("{i}/3").parse().unwrap()).collect();
            assert!((0..10).all(|deal| shards.iter().filter(|shard| shard.has(deal)).count() == 1));
        }
        assert!(
            ["4/3", "1/0", "0/0", "1", "-1/2"].iter().all(|text| text.parse::<Shard>().is_err())
        );
    }
}
