//! Checks a log, line by line, trusting nothing but the hashes.

use std::collections::{HashMap, HashSet};

use super::{Head, Line, chain};
use crate::types::{Digest, Json, Salt, TaskId};

const MAX_FLAWS: usize = 100;

#[derive(Debug, Default)]
pub struct Findings {
    pub events: i64,
    pub chains: i64,
    /// Each with its chain and sequence number.
    pub flaws: Vec<(TaskId, u64, String)>,
}

#[derive(Default)]
pub struct Verifier {
    /// Whether every position should be there, and not only those of some chains.
    whole_log: bool,
    position: i64,
    chains: HashMap<TaskId, Chain>,
    findings: Findings,
}

struct Chain {
    salt: Option<Salt>,
    sequence: u64,
    hash: Digest,
    payloads: HashSet<Digest>,
    /// Only the first flaw of a chain is reported: the rest follow from it.
    flawed: bool,
}

impl Verifier {
    pub fn new(whole_log: bool) -> Self {
        Self { whole_log, ..Self::default() }
    }

    pub fn check(&mut self, line: &Line) {
        let record = &line.record;
        self.findings.events += 1;
        self.expect_position(record.position - 1);
        self.position = record.position;
        let chain = self.chains.entry(record.chain.clone()).or_insert_with(|| {
            self.findings.chains += 1;
            Chain {
                salt: line.salt,
                sequence: 0,
                hash: chain::origin(&record.chain),
                payloads: HashSet::new(),
                flawed: false,
            }
        });
        let sequence = chain.sequence + 1;
        if !chain.flawed
            && let Err(flaw) = chain.extend(line)
        {
            chain.flawed = true;
            self.report(&record.chain, sequence, flaw);
        }
    }

    /// Says where a chain should have ended, and forgets it.
    pub fn close(&mut self, id: &TaskId, head: &Head) {
        let chain = self.chains.remove(id);
        let (sequence, hash) = chain.as_ref().map_or((0, head.hash), |chain| (chain.sequence, chain.hash));
        if !chain.is_some_and(|chain| chain.flawed) && (sequence, hash) != (head.sequence, head.hash) {
            self.report(
                id,
                sequence + 1,
                format!("the chain should end with event {}, whose hash is {}", head.sequence, head.hash),
            );
        }
    }

    /// `end` is the position that the log should have reached.
    pub fn finish(mut self, end: i64) -> Findings {
        self.expect_position(end);
        self.findings
    }

    fn expect_position(&mut self, position: i64) {
        if self.whole_log && position != self.position {
            self.report(
                &TaskId::trusted(""),
                0,
                format!("the log lacks the events at positions {} to {position}", self.position + 1),
            );
        }
    }

    fn report(&mut self, chain: &TaskId, sequence: u64, flaw: String) {
        if self.findings.flaws.len() < MAX_FLAWS {
            self.findings.flaws.push((chain.clone(), sequence, flaw));
        }
    }
}

impl Chain {
    fn extend(&mut self, line: &Line) -> Result<(), String> {
        let record = &line.record;
        if record.sequence != self.sequence + 1 {
            return Err(format!("event {} stands in its place, so events were removed or reordered", record.sequence));
        }
        if chain::link(self.hash, &record.body) != record.hash {
            return Err("it does not match its hash, so it was changed".into());
        }
        let mut event = record.event().map_err(|fault| fault.message)?;
        if (event.sequence, &event.kind, &event.agent) != (record.sequence, &record.kind, &record.agent) {
            return Err("it is filed under another number, type or agent than its own".into());
        }
        let salt = self.salt.ok_or("the record of its task is missing")?;
        for payload in
            event.payloads().into_iter().filter(|payload| !payload.withheld && self.payloads.insert(payload.digest))
        {
            let text = line
                .payloads
                .get(&payload.digest)
                .ok_or_else(|| format!("its payload {} is missing", payload.digest))?;
            if salt.digest(&Json::trusted(text.clone())) != payload.digest {
                return Err(format!("its payload {} was changed", payload.digest));
            }
        }
        (self.sequence, self.hash) = (record.sequence, record.hash);
        Ok(())
    }
}
