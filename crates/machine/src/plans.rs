//! The versions of stored plans, and which of them a new task gets.

use std::collections::BTreeMap;

use ripieno_core::{Code, Digest, Error, Json, Name, Time};

/// Versions that are on trial, by the names of their plans.
pub type Trials = BTreeMap<Name, i64>;

#[derive(Clone, Debug, PartialEq)]
pub struct PlanRow {
    pub name: Name,
    pub version: i64,
    pub created: Time,
    pub description: String,
    /// Empty in a listing.
    pub text: String,
    pub state: PlanState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanState {
    /// The newest such version is the current one.
    Released,
    /// Only the newest version can be.
    Trial(Share),
    RolledBack,
}

/// The versions of a plan that decide what its next task runs, and what its next version is.
#[derive(Clone, Debug, PartialEq)]
pub struct PlanVersions {
    pub current: PlanRow,
    /// The newest version, unless that is the current one. It is on trial or was rolled back.
    pub later: Option<PlanRow>,
}

impl PlanVersions {
    pub fn newest(&self) -> &PlanRow {
        self.later.as_ref().unwrap_or(&self.current)
    }

    pub fn trial(&self) -> Option<(&PlanRow, Share)> {
        let row = self.later.as_ref()?;
        if let PlanState::Trial(share) = row.state { Some((row, share)) } else { None }
    }

    /// Of new tasks, from 0 to 1.
    pub fn share_of(&self, version: i64) -> f64 {
        match self.trial() {
            Some((row, share)) if version == row.version => share.fraction(),
            Some((_, share)) if version == self.current.version => Share(Share::ALL - share.0).fraction(),
            None if version == self.current.version => 1.0,
            _ => 0.0,
        }
    }
}

/// Of new tasks, in millionths.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share(pub i64);

impl Share {
    const ALL: i64 = 1_000_000;

    pub fn from_fraction(fraction: f64) -> Result<Self, Error> {
        if !(1.0 / Self::ALL as f64..=1.0).contains(&fraction) {
            return Err(Code::InvalidArgument
                .error(format!("the share is {fraction}, and must be from 0.000001 to 1; for 10%, give 0.1")));
        }
        Ok(Self((fraction * Self::ALL as f64).round() as i64))
    }

    pub fn fraction(self) -> f64 {
        self.0 as f64 / Self::ALL as f64
    }
}

/// Decides, for each trial that a new task meets, whether it takes part. Every node decides alike.
pub enum Draw {
    /// By a digest of this key, so the same key always gets the same version.
    ByKey(String),
    /// It takes part in these trials and no others, whatever their shares.
    Fixed(Trials),
}

impl Draw {
    pub fn takes_part(&self, plan: &Name, version: i64, share: Share) -> bool {
        match self {
            Draw::Fixed(trials) => trials.get(plan) == Some(&version),
            Draw::ByKey(key) => {
                let Digest([a, b, c, d, e, f, ..]) = Digest(*Json::of(&(plan, version, key)).hash());
                i64::from_be_bytes([0, 0, a, b, c, d, e, f]) % Share::ALL < share.0
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(plan: &str, version: i64, fraction: f64) -> Vec<u32> {
        let share = Share::from_fraction(fraction).unwrap();
        (0..5000).filter(|id| Draw::ByKey(format!("task-{id}")).takes_part(&plan.into(), version, share)).collect()
    }

    #[test]
    fn a_trial_takes_its_share_and_a_larger_share_keeps_those_tasks() {
        let (few, more) = (drawn("p", 2, 0.1), drawn("p", 2, 0.5));
        assert!((430..570).contains(&few.len()) && (2400..2600).contains(&more.len()));
        assert!(few.iter().all(|id| more.contains(id)));
        assert_eq!(drawn("p", 2, 1.0).len(), 5000);
    }

    #[test]
    fn trials_draw_independently_of_each_other() {
        let first = drawn("p", 2, 0.1);
        for other in [drawn("p", 3, 0.1), drawn("q", 2, 0.1)] {
            assert!((25..80).contains(&first.iter().filter(|id| other.contains(id)).count()));
        }
    }

    #[test]
    fn impossible_shares_are_refused() {
        assert!([0.0, -0.1, 1.01, f64::NAN].into_iter().all(|share| Share::from_fraction(share).is_err()));
    }
}
