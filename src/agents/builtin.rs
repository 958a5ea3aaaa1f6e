//! The agents that the server runs itself, as a worker inside the process. The engine gives it leases, slots and
//! schemas as it does any other.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use ripieno_core::{AttemptId, Code, Error, Name};
use ripieno_machine::{
    rows::AgentRow,
    task::{Assignment, PROMPT_QUEUE, SERVER},
};
use ripieno_plan::{AgentCall, PromptAgent, Schema};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{
    agents::{
        a2a::A2aAgent,
        prompt::{self, Prompter},
        tool_step,
    },
    runtime::{Answer, FromWorker, Hello, Outgoing, ToWorker},
};

/// An agent of the config.
#[derive(Clone)]
pub enum BuiltinAgent {
    Prompt(Arc<PromptAgent>),
    Outside(Arc<A2aAgent>),
}

type Frames = mpsc::UnboundedSender<Result<FromWorker, Error>>;
type Stream = (Frames, mpsc::Receiver<Result<Outgoing, Error>>);

struct Worker {
    prompter: Prompter,
    agents: Arc<BTreeMap<Name, BuiltinAgent>>,
    id: Name,
    handlers: JoinSet<(AttemptId, Answer)>,
    running: HashMap<AttemptId, AbortHandle>,
    unacknowledged: HashMap<AttemptId, Answer>,
}

/// Returns once the agents are registered, and serves them and those of plans until the node stops.
pub async fn start(prompter: Prompter, agents: Arc<BTreeMap<Name, BuiltinAgent>>) -> Result<(), Error> {
    // A node that can have no others is its own successor, and so takes up at once what a crash cut short.
    let id = if prompter.engine.feed.is_shared() {
        uuid::Uuid::now_v7().simple().to_string().into()
    } else {
        "prompt".into()
    };
    let mut worker = Worker {
        prompter,
        agents,
        id,
        handlers: JoinSet::new(),
        running: HashMap::new(),
        unacknowledged: HashMap::new(),
    };
    let mut stream = worker.connect().await;
    stream.as_ref().map_err(Error::clone)?;
    tokio::spawn(async move {
        while !worker.prompter.engine.stopping.is_cancelled() {
            if let Ok(stream) = stream {
                worker.serve(stream).await;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
            stream = worker.connect().await;
        }
        // Model calls in flight have their grace period, so that what was paid for is recorded.
        worker.handlers.detach_all();
    });
    Ok(())
}

impl BuiltinAgent {
    fn row(&self, name: &Name, slots: u32) -> AgentRow {
        let row = AgentRow { name: name.clone(), slots, ..AgentRow::default() };
        let source = |schema: &Option<Arc<Schema>>| {
            schema.as_ref().map(|schema| schema.source().text().into()).unwrap_or_default()
        };
        match self {
            BuiltinAgent::Outside(agent) => AgentRow { description: agent.description.clone(), ..row },
            BuiltinAgent::Prompt(agent) => AgentRow {
                description: agent.description.clone(),
                version: agent.version(),
                input_schema: source(&agent.input_schema),
                output_schema: source(&agent.output_schema),
                delegates: Some(agent.delegates.clone()),
                ..row
            },
        }
    }
}

async fn attempt(
    prompter: &Prompter,
    builtin_agent: Option<BuiltinAgent>,
    assignment: &Assignment,
) -> Result<Answer, Error> {
    match assignment.declared.clone().map(BuiltinAgent::Prompt).or(builtin_agent) {
        Some(BuiltinAgent::Prompt(agent)) => prompt::run(prompter, assignment, &agent).await,
        Some(BuiltinAgent::Outside(agent)) => agent.run(&prompter.engine, assignment).await,
        None if assignment.agent == AgentCall::PLAN => tool_step::run(prompter, assignment).await,
        None => Err(Code::Internal.error(format!("this node's config has no agent {:?}", assignment.agent))),
    }
}

impl Worker {
    async fn connect(&mut self) -> Result<Stream, Error> {
        if self.prompter.engine.stopping.is_cancelled() {
            return Err(crate::runtime::stopping());
        }
        let slots = self.prompter.engine.limits.builtin_attempts.get();
        let hello = Hello {
            key: SERVER,
            worker: self.id.clone(),
            name: "the server".into(),
            agents: self
                .agents
                .iter()
                .map(|(name, agent)| agent.row(name, slots))
                .chain([PROMPT_QUEUE, AgentCall::PLAN].map(|name| AgentRow { name, slots, ..AgentRow::default() }))
                .collect(),
            attempts: self.running.keys().chain(self.unacknowledged.keys()).cloned().collect(),
            drain: false,
        };
        let (frames, sent) = mpsc::unbounded_channel();
        let received = self.prompter.engine.connect(hello, UnboundedReceiverStream::new(sent).boxed()).await?;
        let results = self.unacknowledged.iter().map(|(id, answer)| (id.clone(), answer.clone())).collect();
        _ = frames.send(Ok(FromWorker { results, ..FromWorker::default() }));
        Ok((frames, received))
    }

    /// Returns when the stream ends. Handlers go on meanwhile.
    async fn serve(&mut self, (frames, mut received): Stream) {
        let mut pulse = tokio::time::interval(self.prompter.engine.heartbeat());
        loop {
            let frame = tokio::select! {
                frame = received.recv() => match frame {
                    Some(Ok(outgoing)) => self.receive(outgoing.frame),
                    _ => return,
                },
                Some(ended) = self.handlers.join_next() => self.finish(ended),
                _ = pulse.tick() => FromWorker::default(),
            };
            _ = frames.send(Ok(frame));
        }
    }

    fn receive(&mut self, frame: ToWorker) -> FromWorker {
        let received = frame.assignments.iter().map(|assignment| assignment.id.clone()).collect();
        for assignment in frame.assignments {
            let (id, prompter) = (assignment.id.clone(), self.prompter.clone());
            let builtin_agent = self.agents.get(&assignment.agent).cloned();
            let handler = async move {
                let answer = attempt(&prompter, builtin_agent, &assignment).await.unwrap_or_else(|error| {
                    let is_passing = matches!(
                        error.code,
                        Code::AgentError
                            | Code::ProviderError
                            | Code::Timeout
                            | Code::ToolError
                            | Code::Unavailable
                            | Code::Overloaded
                    );
                    Answer::Failure { error, fatal: !is_passing }
                });
                (assignment.id, answer)
            };
            self.running.insert(id, self.handlers.spawn(handler));
        }
        for id in frame.cancellations.iter().map(|(id, _)| id).chain(frame.acknowledgements.iter().map(|(id, _)| id)) {
            self.running.remove(id).inspect(AbortHandle::abort);
            self.unacknowledged.remove(id);
        }
        // All that these agents do is in their journals.
        let mut results = Vec::new();
        for offer in frame.offers {
            if let Some(handler) = self.running.remove(&offer.attempt) {
                handler.abort();
                results.push((offer.attempt, Answer::Release { offer: Some(offer.idle.activity) }));
            }
        }
        self.unacknowledged.extend(results.iter().cloned());
        FromWorker { received, results, ..FromWorker::default() }
    }

    fn finish(&mut self, ended: Result<(AttemptId, Answer), tokio::task::JoinError>) -> FromWorker {
        let result = ended.map(Some).unwrap_or_else(|error| {
            let (id, _) = self.running.iter().find(|(_, handler)| handler.id() == error.id())?;
            Some((id.clone(), Answer::Failure { error: Code::Internal.error("the agent panicked"), fatal: true }))
        });
        let results: Vec<_> = result.into_iter().filter(|(id, _)| self.running.remove(id).is_some()).collect();
        self.unacknowledged.extend(results.iter().cloned());
        FromWorker { results, ..FromWorker::default() }
    }
}
