//! Hill climbing: one change to one agent at a time, kept if the plan then does better on the choosing cases.

use std::{collections::HashSet, rc::Rc};

use ripieno_core::{Amount, Code, Digest, Limits, Name};
use ripieno_machine::quality::{Figure, Paired};
use ripieno_plan::{Case, Plan, edit_agent};
use serde::Serialize;

use super::{
    ledger::{Halt, Ledger},
    proposals::{self, Models, Proposal, input_id},
    scoring::{Scorer, Trial},
};
use crate::cli::{
    eval::{compare::CostUnit, feedback::Reviewed, runner::Executor},
    exit::Stop,
};

/// A plan that is no cheaper than this is not worth a change.
const CHEAPER: f64 = 0.95;

/// A change that was run.
#[derive(Serialize)]
pub struct Tried {
    pub agent: Name,
    pub change: String,
    pub kept: bool,
}

/// What the search draws on.
pub struct Sources<'a> {
    pub choosing: Vec<&'a Case>,
    pub held_out: &'a [&'a Case],
    pub reviewed: Vec<Reviewed>,
    pub models: Models,
    pub rewriter: String,
}

pub struct Search<'a> {
    scorer: &'a Scorer<'a>,
    sources: &'a Sources<'a>,
    /// The best plan so far, and its runs.
    pub text: String,
    plan: Plan,
    trials: Vec<Rc<Trial<'a>>>,
    /// As [`Proposal::reveals`], for all that was kept.
    revealed: HashSet<Digest>,
    /// What the first plan costs on the held-out cases, by its runs on the others.
    first_cost: Amount,
    texts_tried: HashSet<String>,
    pub tried: Vec<Tried>,
}

/// More runs must pass, by at least half of the interval's margin, which is about one standard error. Or else as many
/// must pass, at a lower cost.
pub fn is_gain(quality: &Paired, cost: &Paired) -> bool {
    quality.difference() > (quality.high - quality.low) / 4.0 || quality.difference() >= 0.0 && is_cheaper(cost)
}

pub fn is_cheaper(cost: &Paired) -> bool {
    cost.after < cost.before * CHEAPER
}

fn passes<'t, 'a: 't>(trials: impl IntoIterator<Item = &'t Rc<Trial<'a>>>) -> usize {
    trials.into_iter().filter(|trial| trial.has_passed()).count()
}

impl<'a> Search<'a> {
    /// Runs the plan as it is.
    pub async fn begin(
        scorer: &'a Scorer<'a>,
        sources: &'a Sources<'a>,
        text: String,
        plan: Plan,
    ) -> Result<Self, Halt> {
        let (runner, cases) = (scorer.grader.tasks.runner(), &sources.choosing);
        runner.bar.set_message("the plan as it is");
        let run = |number: usize| scorer.fresh(&text, cases[number % cases.len()], number / cases.len());
        // No change to an agent mends these.
        let hopeless = |trials: &[Rc<Trial>]| {
            let mut errors =
                trials.iter().filter(|trial| !trial.has_passed()).filter_map(|trial| trial.run.problems.first());
            let codes = [Code::UnboundedCall, Code::PermissionDenied];
            errors.find(|why| codes.iter().any(|code| why.starts_with(code.as_str()))).cloned()
        };
        let trials = scorer.in_groups(cases.len() * runner.work.repeat, run, |done| hopeless(done).is_some()).await?;
        if let Some(why) = hopeless(&trials) {
            return Err(Stop::Usage(format!("the plan cannot be measured: {why}")).into());
        }
        let (texts_tried, revealed, first_cost, tried) =
            ([text.clone()].into(), HashSet::new(), Amount::default(), Vec::new());
        let mut search = Self { scorer, sources, text, plan, trials, revealed, first_cost, texts_tried, tried };
        search.first_cost = search.held_out_cost();
        search.say(&format!("the plan as it is: {} of {} passed", passes(&search.trials), search.trials.len()));
        Ok(search)
    }

    fn ledger(&self) -> &'a Ledger<'a> {
        self.scorer.grader.tasks
    }

    fn say(&self, line: &str) {
        self.ledger().runner().say(&format!("{line} (spent {})", self.ledger().standing()));
    }

    /// What the best plan is likely to cost on the held-out cases.
    fn held_out_cost(&self) -> Amount {
        let all = self.trials.iter().fold(Amount::default(), |all, trial| all + trial.cost());
        let runs = self.sources.held_out.len() * self.ledger().runner().work.repeat;
        let share = runs as f64 / self.trials.len().max(1) as f64;
        Amount::each(|unit| (all.of(unit) as f64 * share).ceil() as i64)
    }

    /// Quality comes first, so that a cheaper model has to match the best prompt and not the first.
    pub async fn climb(&mut self, rounds: usize) -> Result<(), Halt> {
        let (client, sources) = (self.ledger().runner().client, self.sources);
        let inputs = |cases: &[&Case]| HashSet::<Digest>::from_iter(cases.iter().map(|case| input_id(&case.input)));
        let (held_out, choosing) = (inputs(sources.held_out), inputs(&sources.choosing));
        for round in 0..rounds {
            for name in Vec::from_iter(self.plan.header.agents.keys().cloned()) {
                self.keep_back();
                // Two thirds of the choosing cases stay to choose on.
                let room =
                    |this: &Self| (choosing.len() / 3).saturating_sub(this.revealed.intersection(&choosing).count());
                if passes(&self.trials) < self.trials.len() {
                    let mut room = room(self);
                    let may_reveal = |input: &Digest| match room.checked_sub(usize::from(choosing.contains(input))) {
                        Some(left) if !held_out.contains(input) => {
                            room = left;
                            true
                        }
                        _ => false,
                    };
                    let agent = (name.as_str(), &*self.plan.header.agents[&name]);
                    let proposal =
                        proposals::examples_from_people(client, agent, &sources.reviewed, may_reveal).await?;
                    self.consider(&name, proposal).await?;
                }
                if passes(&self.trials) < self.trials.len() {
                    let agent = (name.as_str(), &*self.plan.header.agents[&name]);
                    let proposal = proposals::examples_from_cases(client, agent, &self.trials, room(self)).await?;
                    self.consider(&name, proposal).await?;
                }
                let agent = (name.as_str(), &*self.plan.header.agents[&name]);
                let proposal =
                    proposals::rewritten_prompt(self.ledger(), agent, &self.trials, &sources.rewriter, round).await?;
                self.consider(&name, proposal).await?;
                for model in sources.models.in_place_of(&self.plan.header.agents[&name].model) {
                    let proposal = proposals::other_model(&self.plan.header.agents[&name], model);
                    self.consider(&name, proposal).await?;
                }
            }
        }
        Ok(())
    }

    /// The last comparison runs both plans in full. The best may yet become dearer, as examples make it.
    fn keep_back(&self) {
        let best = self.held_out_cost();
        self.ledger().keep_back(self.first_cost + best + best);
    }

    async fn consider(&mut self, agent: &Name, proposal: Option<Proposal>) -> Result<(), Halt> {
        let Some(Proposal { edit, summary, reveals }) = proposal else { return Ok(()) };
        let Some(text) = edit_agent(&self.text, agent, &edit) else {
            self.say(&format!("{agent}: {summary}: not tried, as the field cannot be changed for this agent alone"));
            return Ok(());
        };
        if !self.texts_tried.insert(text.clone()) {
            return Ok(());
        }
        let plan = match ripieno_plan::compile(&text, &Limits::default()) {
            Ok(plan) => plan,
            Err(problems) => {
                let why = problems.into_error(&text).to_string().replace('\n', " ");
                self.say(&format!("{agent}: {summary}: not tried, as {why}"));
                return Ok(());
            }
        };
        self.ledger().runner().bar.set_message(crate::cli::show::plain(&format!("{agent}: {summary}")));
        let revealed: HashSet<Digest> = self.revealed.iter().copied().chain(reveals).collect();
        // Those that failed come first, so that a change which cannot catch up is soon given up.
        let mut before =
            Vec::from_iter(self.trials.iter().filter(|it| !revealed.contains(&input_id(&it.case.input))).cloned());
        before.sort_by_key(|trial| trial.has_passed());
        let is_lost = |done: &[Rc<Trial>]| done.len() - passes(done) > before.len() - passes(&before);
        let run = |number: usize| self.scorer.changed(&text, agent, &before[number]);
        let after = self.scorer.in_groups(before.len(), run, is_lost).await?;

        let unit = CostUnit::of(before.iter().chain(&after).map(|trial| &trial.run));
        let paired = |figure, of: &dyn Fn(&Trial) -> f64| {
            Paired::new(
                figure,
                &Vec::from_iter(before.iter().zip(&after).map(|(before, after)| (of(before), of(after)))),
            )
        };
        let quality = paired(Figure::PassRate, &|trial| f64::from(trial.has_passed()));
        let cost = paired(Figure::Expense, &|trial| unit.cost(&trial.run));
        let kept = after.len() == before.len() && is_gain(&quality, &cost);
        self.say(&format!(
            "{agent}: {summary}: {}; {} of {} passed against {} of {}, at {} a run against {}",
            if kept { "kept" } else { "dropped" },
            passes(&after),
            after.len(),
            passes(&before),
            before.len(),
            unit.show(cost.after),
            unit.show(cost.before),
        ));
        self.tried.push(Tried { agent: agent.clone(), change: summary, kept });
        if kept {
            (self.text, self.plan, self.trials, self.revealed) = (text, plan, after, revealed);
            self.keep_back();
        }
        Ok(())
    }
}
