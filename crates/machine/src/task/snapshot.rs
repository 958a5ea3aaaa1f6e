//! A task's state apart from its log. A snapshot holds no content, and the log can always rebuild it.

use std::{io, sync::Arc};

use ripieno_core::{Contents, Payload};

use super::{Decision, Frame, Origin, Task, claims::Judging, state::Extras};

/// Raise it whenever `apply` changes what it makes of the same events. A snapshot of another version is ignored.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/3");

impl Task {
    pub fn write_snapshot(&self, out: &mut impl io::Write) -> io::Result<()> {
        rmp_serde::encode::write(out, VERSION).map_err(io::Error::other)?;
        rmp_serde::encode::write_named(out, self).map_err(io::Error::other)
    }

    /// `None` if it is damaged, or of another version.
    pub fn read_snapshot(mut input: impl io::Read) -> Option<Self> {
        rmp_serde::from_read::<_, String>(&mut input).ok().filter(|version| version == VERSION)?;
        rmp_serde::from_read(input).ok()
    }

    /// From now on its payloads read their content from `contents`. Returns those that a decision may still read.
    pub fn use_contents(&mut self, contents: &Arc<Contents>) -> Vec<Payload> {
        let mut needed = Vec::new();
        let mut adopt = |payload: &mut Payload| {
            contents.adopt(payload);
            needed.extend((!payload.withheld).then(|| payload.reference()));
        };
        self.submission.payloads().into_iter().for_each(&mut adopt);
        self.start.iter_mut().flat_map(|start| &mut start.history).for_each(&mut adopt);
        self.frames.iter_mut().flat_map(Frame::payloads).for_each(&mut adopt);
        self.inbox.payloads().for_each(&mut adopt);
        for versions in self.memory.keys.values_mut().flat_map(|keys| Arc::make_mut(&mut keys.0).values_mut()) {
            versions.iter_mut().flat_map(|version| version.origin.payloads()).for_each(&mut adopt);
            versions.last_mut().and_then(|newest| newest.memo.value.as_mut()).map(&mut adopt);
        }
        self.memory.knowledge.values_mut().flat_map(Origin::payloads).for_each(&mut adopt);
        self.contents = Some(contents.clone());
        needed
    }
}

impl Frame {
    /// Apart from the input of a job that has succeeded, and the records of its journal, which no decision reads.
    fn payloads(&mut self) -> Vec<&mut Payload> {
        let is_spent = self.job.is_some()
            && !self.is_code_tool()
            && self.outcome().is_some_and(|outcome| outcome.output().is_some());
        let mut payloads = Vec::from_iter(self.input.as_mut().filter(|_| !is_spent));
        payloads.extend(self.input_origin.payloads());
        payloads.extend(self.output_origin.payloads());
        payloads.extend(self.end.iter_mut().flat_map(|(_, outcome)| outcome.payloads()));
        if let Some(job) = self.job.as_deref_mut() {
            payloads.extend(&mut job.feedback);
            if let Some(Judging { draft, origin, .. }) = job.judging.as_deref_mut() {
                payloads.extend(draft.payloads().into_iter().chain(origin.payloads()));
            }
            if let Some(current) = job.journal.as_mut().map(|journal| &mut journal.current) {
                payloads
                    .extend(current.values.values_mut().map(|(_, value)| value).chain(current.knowledge.values_mut()));
            }
        }
        if let Some(Extras { question, decision, .. }) = self.extras.as_deref_mut() {
            payloads.extend(question.iter_mut().flat_map(|question| question.payloads()));
            if let Some(Decision { value, comment, .. }) = decision {
                payloads.extend(value.iter_mut().chain([comment]));
            }
        }
        payloads
    }
}
