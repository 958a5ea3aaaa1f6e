//! Whether one plan does better than another, from a figure of each on the same cases.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[strum(to_string = "better")]
    Better,
    #[strum(to_string = "worse")]
    Worse,
    #[strum(to_string = "cannot tell")]
    CannotTell,
}

/// What kind of figure is compared.
#[derive(Clone, Copy)]
pub enum Figure {
    /// From 0 to 1, and more is better.
    PassRate,
    /// Such as money or time, and less is better.
    Expense,
}

/// The means of a case.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Paired {
    pub verdict: Verdict,
    pub before: f64,
    pub after: f64,
    /// The 95% confidence interval of `after - before`.
    pub low: f64,
    pub high: f64,
}

/// The 97.5th percentile of Student's t. From 3 degrees of freedom it is Fisher's expansion, which is within 0.1%.
fn t_quantile(degrees: usize) -> f64 {
    const Z: f64 = 1.959_964;
    const TERMS: [f64; 4] = [2.372_271, 2.822_499, 2.555_850, 1.589_534];
    match degrees {
        0 | 1 => 12.706,
        2 => 4.303,
        _ => Z + TERMS.iter().rfold(0.0, |higher, term| (term + higher) / degrees as f64),
    }
}

impl Paired {
    /// Each pair is one case's figure, before and after.
    ///
    /// It is a t interval on the differences, after adding half a case at the largest difference in each direction, as
    /// Agresti and Min do for paired proportions. Otherwise three cases that happen to agree would have no variance, and
    /// so give a certain verdict.
    pub fn new(figure: Figure, pairs: &[(f64, f64)]) -> Self {
        let count = pairs.len().max(1) as f64;
        let sum =
            |of: &dyn Fn(f64, f64) -> f64| pairs.iter().fold(0.0, |sum, &(before, after)| sum + of(before, after));
        let largest = match figure {
            Figure::PassRate => 1.0,
            Figure::Expense => {
                pairs.iter().fold(0.0, |largest: f64, (before, after)| largest.max((after - before).abs()))
            }
        };
        let mean = sum(&|before, after| after - before) / (count + 1.0);
        let square = (sum(&|before, after| (after - before).powi(2)) + largest * largest) / (count + 1.0);
        let margin =
            t_quantile(pairs.len().saturating_sub(1)) * ((square - mean * mean).max(0.0) / (count + 1.0)).sqrt();
        let (low, high) = (mean - margin, mean + margin);
        let (low, high, rise, fall) = match figure {
            Figure::PassRate => (low.max(-1.0), high.min(1.0), Verdict::Better, Verdict::Worse),
            Figure::Expense => (low, high, Verdict::Worse, Verdict::Better),
        };
        let verdict = match (low > 0.0, high < 0.0) {
            (true, _) => rise,
            (_, true) => fall,
            _ => Verdict::CannotTell,
        };
        Self { verdict, before: sum(&|before, _| before) / count, after: sum(&|_, after| after) / count, low, high }
    }

    /// Zero if the means differ only by rounding.
    pub fn difference(&self) -> f64 {
        let difference = self.after - self.before;
        if difference.abs() <= self.before.abs() * 1e-12 { 0.0 } else { difference }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    const TRIALS: usize = 4000;

    /// The share of seeded comparisons that end in this verdict.
    fn share(verdict: Verdict, figure: Figure, cases: usize, case: impl Fn(&mut StdRng) -> (f64, f64)) -> f64 {
        let mut dice = StdRng::seed_from_u64(7717);
        let mut compare = || Paired::new(figure, &Vec::from_iter((0..cases).map(|_| case(&mut dice)))).verdict;
        let share = (0..TRIALS).filter(|_| compare() == verdict).count() as f64 / TRIALS as f64;
        println!("{verdict} on {cases} cases: {share}");
        share
    }

    fn passes(dice: &mut StdRng, chance: f64) -> f64 {
        f64::from(dice.random_bool(chance))
    }

    #[test]
    fn a_noisy_plan_cannot_be_told_from_itself() {
        for cases in [1, 3, 5, 10, 30, 100, 300] {
            let coin = |dice: &mut StdRng| (passes(dice, 0.5), passes(dice, 0.5));
            assert!(share(Verdict::CannotTell, Figure::PassRate, cases, coin) >= 0.9);
            // Times have a long tail.
            let time = |dice: &mut StdRng| dice.random_range(0.01..1.0f64).powi(-1);
            assert!(share(Verdict::CannotTell, Figure::Expense, cases, |dice| (time(dice), time(dice))) >= 0.9);
        }
    }

    #[test]
    fn a_plan_that_is_twenty_points_better_is_found_on_a_hundred_cases() {
        // Cases that are all alike, near one half, are the hardest to tell: pairing gains nothing there.
        for before in [0.1, 0.4, 0.5, 0.7] {
            let alike = |dice: &mut StdRng| (passes(dice, before), passes(dice, before + 0.2));
            assert!(share(Verdict::Better, Figure::PassRate, 100, alike) >= 0.8, "from {before}");
        }
        let varied = |dice: &mut StdRng| {
            let chance = dice.random_range(0.0..0.8);
            (passes(dice, chance + 0.2), passes(dice, chance))
        };
        assert!(share(Verdict::Worse, Figure::PassRate, 100, varied) >= 0.8);
    }

    #[test]
    fn a_few_cases_that_agree_give_no_verdict_and_more_do() {
        let verdict = |figure, cases| Paired::new(figure, &vec![(1.0, 0.0); cases]).verdict;
        assert_eq!([4, 5].map(|cases| verdict(Figure::PassRate, cases)), [Verdict::CannotTell, Verdict::Worse]);
        assert_eq!([4, 5].map(|cases| verdict(Figure::Expense, cases)), [Verdict::CannotTell, Verdict::Better]);
        assert_eq!(Paired::new(Figure::Expense, &[(3.0, 3.0); 50]).verdict, Verdict::CannotTell);
    }

    #[test]
    fn the_quantiles_are_those_of_the_tables() {
        for (degrees, table) in [(3, 3.182), (5, 2.571), (10, 2.228), (100, 1.984)] {
            assert!((t_quantile(degrees) / table - 1.0).abs() < 0.002);
        }
    }
}
