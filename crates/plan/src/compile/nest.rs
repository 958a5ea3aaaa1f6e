//! The keys that any step may have. Each wraps the next, from `finish` on the outside to `review` on the inside.

use std::{sync::Arc, time::Duration};

use ripieno_core::{Digest, Json, Name};

use super::{Compiler, uses};
use crate::{
    About, Cache, Fallback, Finish, ForEach, Grounded, Kind, Op, Problems, Repeat, Review, Template, Wait,
    document::{Node, Value},
    fields::Fields,
    keys,
};

const ROUND: &[&str] = &["round", "previous"];

#[derive(strum::EnumString)]
#[strum(ascii_case_insensitive)]
enum Word {
    Ask,
    Continue,
    Fail,
}

struct CacheSettings {
    age: Duration,
    shared: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn nest(&mut self, fields: &Fields<'a>) -> Op {
        let (grounded, judge) = self.grounded(fields).unzip();
        Op { grounded, judge: judge.flatten(), ..self.finish(fields) }
    }

    /// `grounded: mark`, or `grounded: {mode: mark, judge: AGENT}`.
    fn grounded(&mut self, fields: &Fields<'a>) -> Option<(Grounded, Option<Name>)> {
        let node = fields.get("grounded")?;
        if !matches!(*node.value, Value::Map(_)) {
            return Some((self.problems.keyword(node, "grounded", keys::GROUNDINGS)?, None));
        }
        let settings = self.settings(fields, "grounded", keys::GROUNDED)?;
        let mode = settings.get("mode").and_then(|node| self.problems.keyword(node, "mode", keys::GROUNDINGS));
        let judge = settings.get("judge").and_then(|node| {
            if self.author.is_some() {
                self.problems.add(&node.span, "a supervisor's plan cannot choose its judge");
            }
            self.mentions.push(node.clone());
            self.problems.name(node, "agent name")
        });
        Some((mode.unwrap_or(Grounded::Mark), judge))
    }

    fn finish(&mut self, fields: &Fields<'a>) -> Op {
        let body = self.for_each(fields);
        let Some(finish) = self.settings(fields, "finish", keys::FINISH) else { return body };
        self.seeing(&["output"], |this| {
            let output = finish.get("output").map(|node| this.template(node));
            let (when, uses) = (this.condition(&finish, "when"), uses::of_finish(&finish));
            Kind::Finish(Finish { body: Arc::new(body), when, output, uses }).into()
        })
    }

    fn for_each(&mut self, fields: &Fields<'a>) -> Op {
        let Some(node) = fields.get("for_each") else {
            self.refuse(fields, "concurrency", "for_each");
            return self.on_failure(fields);
        };
        let list = self.template(node);
        if list.constant().is_some_and(|list| list.as_list().is_none()) || list.is_text() {
            let message = "for_each must be a list, or one expression that gives a list";
            self.problems.advise(&node.span, message, "write ${{ … }} round an expression");
        }
        let body = Arc::new(self.seeing(&["item", "index"], |this| this.on_failure(fields)));
        let concurrency = self.problems.count(fields, "concurrency", 1);
        Op { input: Some(list), ..Kind::ForEach(ForEach { concurrency, body }).into() }
    }

    fn on_failure(&mut self, fields: &Fields<'a>) -> Op {
        let body = Op { budget: self.problems.budget(fields), ..self.cache(fields) };
        let Some(node) = fields.get("on_failure") else { return body };
        let (mut remedies, mut tolerates, mut is_over) = (Vec::new(), false, false);
        for node in Problems::several(node) {
            if is_over {
                self.problems.add(&node.span, "this is never tried, as `continue` or `fail` comes before it");
            }
            if node.word().is_none() {
                remedies.push(Arc::new(Op {
                    output_schema: self.schema(fields, "output_schema"),
                    ..self.remedy(node, fields)
                }));
                continue;
            }
            match self.problems.keyword(node, "on_failure", keys::REMEDIES) {
                Some(Word::Ask) => remedies.push(Arc::new(self.ask(fields))),
                Some(Word::Continue) => (tolerates, is_over) = (true, true),
                Some(Word::Fail) => is_over = true,
                None => {}
            }
        }
        let repeats = fields.get("repeat").is_some();
        Kind::Fallback(Fallback { body: Arc::new(body), remedies, tolerates, repeats }).into()
    }

    fn remedy(&mut self, node: &'a Node, step: &Fields<'a>) -> Op {
        let remedy = self.problems.fields(node, "on_failure", &keys::names(keys::REMEDY));
        match (remedy.get("agent"), remedy.get("value"), self.settings(&remedy, "ask", keys::ASK)) {
            (Some(agent), None, None) => {
                Op { input: Some(self.first_input(step)), ..self.seeing(&["output"], |this| this.agent(agent, None)) }
            }
            (None, Some(value), None) => Kind::Value(self.seeing(&["output"], |this| this.template(value))).into(),
            (None, None, Some(ask)) => Op { timeout: self.problems.duration(&ask, "timeout"), ..self.ask(step) },
            _ => {
                let advice = "for several, make on_failure a list";
                self.problems.advise(&node.span, "this must have one of agent, value and ask", advice);
                Kind::Pause.into()
            }
        }
    }

    fn ask(&mut self, step: &Fields) -> Op {
        let wait = Kind::Wait(Wait { about: About::Failure, question: None });
        Op { output_schema: self.schema(step, "output_schema"), ..wait.into() }
    }

    /// Compiles what belongs inside the step's own `repeat`, if it has one, for use outside it.
    fn as_first_round<T>(&mut self, step: &Fields, compile: impl FnOnce(&mut Self) -> T) -> T {
        self.seeing(if step.get("repeat").is_some() { ROUND } else { &[] }, compile)
    }

    fn first_input(&mut self, step: &Fields) -> Template {
        self.as_first_round(step, |this| this.input(step))
    }

    fn cache(&mut self, fields: &Fields<'a>) -> Op {
        self.reads_task_state = false;
        let body = self.repeat(fields);
        let (Some(CacheSettings { age, shared }), Some(agent)) = (self.cache_settings(fields), fields.get("agent"))
        else {
            return body;
        };
        if let Some(judge) = fields.get("grounded").and_then(|grounded| grounded.get("judge")) {
            let message = "an output with judged sentences is not cached, as it would lose their sources";
            self.problems.warn(&judge.span, message, || Some("remove `cache` from this step".into()));
        }
        // An output that passed other checks, or came out of another loop, is another output.
        let repeats = fields.get("repeat").is_some();
        let looped = fields.get("input").filter(|_| repeats);
        let checks = ["repeat", "review", "output_schema"].map(|key| fields.get(key)).into_iter().chain([looped]);
        let checks = Json::of(&checks.map(|node| node.map(Node::to_json)).collect::<Vec<_>>());
        let mut key = vec![
            ("agent", self.as_first_round(fields, |this| this.agent_name(agent))),
            ("input", self.first_input(fields)),
            ("checks", Template::Constant(Json::of(&Digest(*checks.hash())))),
        ];
        key.extend(repeats.then(|| ("context", self.all_in_sight())));
        let key = Template::Map(key.into_iter().map(|(name, template)| (Json::of(name), template)).collect());
        let lookup = Arc::new(Op { input: Some(key), ..Kind::Lookup(age).into() });
        Kind::Cache(Cache {
            lookup,
            body: Arc::new(body),
            repeats,
            shared,
            reads_task_state: repeats && self.reads_task_state,
        })
        .into()
    }

    /// `cache: 1h`, or `cache: {for: 1h, shared: true}`.
    fn cache_settings(&mut self, fields: &Fields<'a>) -> Option<CacheSettings> {
        if !matches!(*fields.get("cache")?.value, Value::Map(_)) {
            return Some(CacheSettings { age: self.problems.duration(fields, "cache")?, shared: false });
        }
        let cache = self.settings(fields, "cache", keys::CACHE)?;
        let shared = self.problems.flag(&cache, "shared").unwrap_or(false);
        self.required(&cache, "for", "cache")?;
        Some(CacheSettings { age: self.problems.duration(&cache, "for")?, shared })
    }

    /// Whatever the later rounds of a loop could read, apart from memory.
    fn all_in_sight(&self) -> Template {
        let names = self
            .names
            .iter()
            .filter(|name| !matches!(**name, "task" | "steps" | "memory" | "conversation"))
            .map(|name| (*name).into());
        let steps = self.reads.iter().map(|name| format!("steps[{}].output", Json::of(name).text()));
        Template::List(names.chain(steps).map(|path: String| Template::path(&path)).collect())
    }

    fn repeat(&mut self, fields: &Fields<'a>) -> Op {
        let Some(repeat) = self.settings(fields, "repeat", keys::REPEAT) else { return self.review(fields) };
        self.required(&repeat, "max", "repeat");
        let max = self.problems.count(&repeat, "max", 1).unwrap_or(1);
        self.seeing(ROUND, |this| {
            let body = Arc::new(this.review(fields));
            let until = this.seeing(&["output"], |this| this.condition(&repeat, "until"));
            Kind::Repeat(Repeat { body, until, max }).into()
        })
    }

    fn review(&mut self, fields: &Fields<'a>) -> Op {
        let body = self.work(fields);
        let Some(review) = self.settings(fields, "review", keys::REVIEW) else { return body };
        let Some(critic) = self.required(&review, "agent", "review") else { return body };
        let (checklist, answer) = self.problems.checklist(review.get("checklist"));
        let review = Review {
            body: Arc::new(body),
            critic: Arc::new(Op { output_schema: Some(answer), ..self.agent(critic, None) }),
            checklist,
            max_rounds: self.problems.count(&review, "max_rounds", 1).unwrap_or(2),
        };
        Op { input: Some(self.input(fields)), ..Kind::Review(review).into() }
    }
}
