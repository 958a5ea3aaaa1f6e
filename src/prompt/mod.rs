//! Prompt agents: a worker inside the process. The engine gives it leases, slots and schemas as it does any other.

mod conversation;
mod extract;
mod shape;
mod toolbox;
mod turns;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{
    engine::{Answer, Engine, FromWorker, Hello, ToWorker},
    gateway::Gateway,
    plan::PromptAgent,
    store::AgentRow,
    task::{PROMPT_LINE, SERVER},
    tools::Tools,
    types::{AttemptId, Code, Fault, Name},
};

/// They mostly wait for a provider, whose own limits are the real bound.
const SLOTS: u32 = 256;

/// What a prompt agent runs on.
#[derive(Clone)]
pub struct Prompter {
    pub engine: Engine,
    pub gateway: Gateway,
    pub tools: Tools,
    /// Those of the config.
    pub agents: Arc<BTreeMap<Name, Arc<PromptAgent>>>,
}

type Frames = mpsc::UnboundedSender<Result<FromWorker, Fault>>;
type Stream = (Frames, mpsc::Receiver<Result<ToWorker, Fault>>);

struct Worker {
    prompter: Prompter,
    id: Name,
    handlers: JoinSet<(AttemptId, Answer)>,
    running: HashMap<AttemptId, AbortHandle>,
    unacknowledged: HashMap<AttemptId, Answer>,
}

impl Prompter {
    /// Returns once its agents are registered, and serves them until the node stops.
    pub async fn start(self) -> Result<(), Fault> {
        // A node that can have no others is its own successor, and so takes up at once what a crash cut short.
        let id = if self.engine.feed.is_shared() {
            uuid::Uuid::now_v7().simple().to_string().into()
        } else {
            "prompt".into()
        };
        let mut worker = Worker {
            prompter: self,
            id,
            handlers: JoinSet::new(),
            running: HashMap::new(),
            unacknowledged: HashMap::new(),
        };
        let mut stream = worker.connect().await;
        stream.as_ref().map_err(Fault::clone)?;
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

    fn rows(&self) -> Vec<AgentRow> {
        let source = |schema: &Option<Arc<crate::plan::Schema>>| {
            schema.as_ref().map(|schema| schema.source().text().into()).unwrap_or_default()
        };
        let row = |(name, agent): (&Name, &Arc<PromptAgent>)| AgentRow {
            name: name.clone(),
            description: agent.description.clone(),
            version: agent.version(),
            slots: SLOTS,
            input_schema: source(&agent.input_schema),
            output_schema: source(&agent.output_schema),
            delegates: Some(agent.delegates.clone()),
            ..AgentRow::default()
        };
        self.agents
            .iter()
            .map(row)
            .chain([AgentRow { name: PROMPT_LINE, slots: SLOTS, ..AgentRow::default() }])
            .collect()
    }
}

impl Worker {
    async fn connect(&mut self) -> Result<Stream, Fault> {
        if self.prompter.engine.stopping.is_cancelled() {
            return Err(crate::engine::stopping());
        }
        let hello = Hello {
            key: SERVER,
            worker: self.id.clone(),
            name: "prompt agents".into(),
            agents: self.prompter.rows(),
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
                    Some(Ok(frame)) => self.receive(frame),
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
            let handler = async move {
                let answer = turns::run(&prompter, &assignment).await.unwrap_or_else(|fault| {
                    let is_passing = matches!(
                        fault.code,
                        Code::ProviderError | Code::Timeout | Code::ToolError | Code::Unavailable | Code::Overloaded
                    );
                    Answer::Failure { fault, fatal: !is_passing }
                });
                (assignment.id, answer)
            };
            self.running.insert(id, self.handlers.spawn(handler));
        }
        for id in frame.cancellations.iter().map(|(id, _)| id).chain(frame.acknowledgements.iter().map(|(id, _)| id)) {
            self.running.remove(id).inspect(AbortHandle::abort);
            self.unacknowledged.remove(id);
        }
        FromWorker { received, ..FromWorker::default() }
    }

    fn finish(&mut self, ended: Result<(AttemptId, Answer), tokio::task::JoinError>) -> FromWorker {
        let result = ended.map(Some).unwrap_or_else(|error| {
            let (id, _) = self.running.iter().find(|(_, handler)| handler.id() == error.id())?;
            Some((
                id.clone(),
                Answer::Failure { fault: Code::Internal.because("the prompt agent panicked"), fatal: true },
            ))
        });
        let results: Vec<_> = result.into_iter().filter(|(id, _)| self.running.remove(id).is_some()).collect();
        self.unacknowledged.extend(results.iter().cloned());
        FromWorker { results, ..FromWorker::default() }
    }
}
