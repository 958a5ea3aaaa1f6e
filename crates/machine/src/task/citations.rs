//! What an agent says of its sources, and whether the task bears that out.

use ripieno_core::{Code, Error, FrameId, Json, Layer, Limits, Name, Payload, shorten};
use ripieno_plan::Issue;

use super::{Confidence, Source, turn::Turn};

#[derive(Clone, Debug, Default)]
pub struct Citations {
    pub citations: Vec<Citation>,
    pub confidence: Option<Confidence>,
}

#[derive(Clone, Debug)]
pub struct Citation {
    pub uri: String,
    pub text: String,
}

impl Citations {
    const MAX_CITATIONS: usize = 1000;
    const URI_BYTES: usize = 2048;

    pub fn check(&self, output_bytes: usize, limits: &Limits) -> Result<(), Error> {
        let (count, most, longest) = (self.citations.len(), Self::MAX_CITATIONS, Self::URI_BYTES);
        if count > most {
            return Err(
                Code::LimitExceeded.error(format!("the output has {count} citations, over the limit of {most}"))
            );
        }
        if let Some(size) = self.citations.iter().map(|citation| citation.uri.len()).find(|&size| size > longest) {
            return Err(
                Code::LimitExceeded.error(format!("a citation's URI is {size} bytes, over the limit of {longest}"))
            );
        }
        let cited: usize = self.citations.iter().map(|citation| citation.uri.len() + citation.text.len()).sum();
        if cited == 0 {
            Ok(())
        } else {
            limits.check_payload_size("the output with its citations", output_bytes + cited)
        }
    }
}

impl Citation {
    /// Whether the URI is of something outside the task, which the server never opens.
    pub fn is_outside(uri: &str) -> bool {
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
                && !["input", "output", "step", "memory", "call"].contains(&scheme.to_ascii_lowercase().as_str())
        };
        uri.split_once(':').is_some_and(|(scheme, rest)| is_scheme(scheme) && !rest.is_empty())
    }
}

impl Turn<'_> {
    /// For each citation, what it names in the task, or `None` if that lies outside. An issue if it does not resolve.
    pub fn resolve(
        &mut self,
        job: FrameId,
        citations: &[Citation],
    ) -> Result<Vec<Result<Option<Source>, Issue>>, Error> {
        let (mut resolved, mut searched) = (Vec::new(), 0);
        for Citation { uri, text } in citations {
            let issue = |detail: String| Issue { item: format!("citation {}", shorten(uri, 200)), detail };
            let candidates = self.named(job, uri);
            searched += candidates.iter().map(|(_, content)| content.size()).sum::<usize>();
            // This may run on the writer.
            if searched > self.limits.payload_bytes {
                let found = format_args!("checking its citations would search {searched} bytes");
                return Err(Limits::exceeded(found, "payload_bytes", self.limits.payload_bytes));
            }
            let holds = |(_, content): &&(Source, Json)| {
                text.trim().is_empty() || ripieno_grounding::quotes(text, content.text())
            };
            resolved.push(match candidates.iter().find(holds) {
                Some((source, _)) => Ok(Some(source.clone())),
                None if Citation::is_outside(uri) => Ok(None),
                None if candidates.is_empty() => Err(issue(
                    "the task has no such source; cite input:, step:NAME, memory:LAYER/KEY or an absolute URI".into(),
                )),
                None => Err(issue(format!("it does not hold the words {:?}", shorten(text, 200)))),
            });
        }
        self.effort += searched as u64 / 1024;
        Ok(resolved)
    }

    /// The contents that a URI may mean.
    fn named(&mut self, job: FrameId, uri: &str) -> Vec<(Source, Json)> {
        let Some((scheme, name)) = uri.split_once(':') else { return Vec::new() };
        match scheme.to_ascii_lowercase().as_str() {
            "input" if name.is_empty() => {
                [job, FrameId::ROOT].map(|id| (Source::Input(id), self.task[id].input())).into()
            }
            "step" => {
                let step = self.step_named(name).filter(|&step| self.task.is_step(step));
                Vec::from_iter(
                    step.and_then(|step| Some((Source::Output(step), self.task[step].outcome()?.output()?.json()))),
                )
            }
            "memory" => self.remembered(job, name),
            _ => Vec::new(),
        }
    }

    fn step_named(&mut self, name: &str) -> Option<FrameId> {
        let (known, names) = &mut self.task.names;
        let later = self.task.frames[*known..].iter().zip(*known as u32..).filter(|(frame, _)| frame.part.is_empty());
        names.extend(later.map(|(frame, id)| (frame.step.clone(), FrameId(id))));
        *known = self.task.frames.len();
        names.get(name).copied()
    }

    /// The version that the attempt last read, and the newest. `place` is `LAYER/KEY`, perhaps with `@VERSION`.
    fn remembered(&self, job: FrameId, place: &str) -> Vec<(Source, Json)> {
        let Some((Ok(layer), key)) = place.split_once('/').map(|(layer, key)| (layer.parse::<Layer>(), key)) else {
            return Vec::new();
        };
        let numbered = key.rsplit_once('@').and_then(|(key, number)| Some((key, Some(number.parse::<i64>().ok()?))));
        let mut found = Vec::new();
        for (key, number) in [(key, None)].into_iter().chain(numbered) {
            let read =
                self.task[job].journal().and_then(|journal| journal.current.values.get(&(layer, Name::new(key))));
            let newest = self.task.memory.versions(layer, key).last();
            let newest = newest.and_then(|entry| Some(((&entry.memo).into(), entry.memo.value.clone()?)));
            let versions = read.cloned().into_iter().chain(newest);
            let wanted = versions.filter(|(version, _)| number.is_none_or(|number| number == version.number));
            found.extend(wanted.map(|(version, value)| (version.into(), Payload::json(&value))));
        }
        found
    }
}
