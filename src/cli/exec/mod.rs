//! `ripieno agent exec`: a worker whose one agent is a program.

mod program;

use std::{
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::Instant,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::{
    args::Exec,
    client::{Client, is_passing},
    exit::Stop,
    show::plain,
    signals::stop_signal,
};
use crate::proto::{agent_service_client::AgentServiceClient, *};

const DRAIN_WITHIN: Duration = Duration::from_secs(30);

struct Worker {
    args: Arc<Exec>,
    id: String,
    programs: JoinSet<AttemptResult>,
    running: HashMap<String, Running>,
    unacknowledged: HashMap<String, AttemptResult>,
    draining: bool,
    /// When the server last sent a frame.
    heard: Instant,
}

struct Running {
    program: AbortHandle,
    /// How long it may go on without a server, which otherwise says when it must stop.
    allowed: Duration,
}

pub async fn exec(client: Client, args: Exec) -> Result<(), Stop> {
    which::which(&args.command[0])
        .map_err(|error| Stop::Usage(format!("cannot run {:?}: {error}", args.command[0])))?;
    let id = uuid::Uuid::now_v7().to_string();
    let mut worker = Worker {
        args: Arc::new(args),
        id,
        programs: JoinSet::new(),
        running: HashMap::new(),
        unacknowledged: HashMap::new(),
        draining: false,
        heard: Instant::now(),
    };
    let told_to_stop = stop_signal()?.shared();
    let serving = async {
        let mut last_complaint = String::new();
        while !(told_to_stop.clone().now_or_never().is_some() && worker.is_idle()) {
            match worker.serve(&client, told_to_stop.clone()).await {
                Ok(()) => break,
                Err(status) if !is_passing(&status) => return Err(status.into()),
                Err(status) if status.message() == last_complaint => {}
                Err(status) => {
                    last_complaint = status.message().into();
                    eprintln!("no connection to {}: {}; trying again", client.node().0, plain(&last_complaint));
                }
            }
            worker.stop_abandoned();
            client.move_on();
            tokio::time::sleep(Duration::from_millis(rand::random_range(100..500))).await;
        }
        Ok(())
    };
    let result = tokio::select! {
        result = serving => result,
        () = told_to_stop.clone().then(|()| tokio::time::sleep(DRAIN_WITHIN)) => Ok(()),
    };
    worker.programs.shutdown().await;
    result
}

impl Worker {
    fn is_idle(&self) -> bool {
        self.running.is_empty() && self.unacknowledged.is_empty()
    }

    /// Results are kept, as the server may still take them.
    fn stop_abandoned(&mut self) {
        let silence = self.heard.elapsed();
        self.running.retain(|_, running| {
            let is_over = silence > running.allowed && !running.program.is_finished();
            if is_over {
                running.program.abort();
            }
            !is_over
        });
    }

    fn hello(&self) -> Hello {
        let Exec { name, slots, description, .. } = &*self.args;
        Hello {
            worker_id: self.id.clone(),
            worker_name: format!("exec:{}", std::process::id()),
            agents: vec![AgentSpec {
                name: name.clone(),
                slots: *slots,
                description: description.clone().unwrap_or_default(),
                ..Default::default()
            }],
            attempt_ids: self.running.keys().chain(self.unacknowledged.keys()).cloned().collect(),
            drain: self.draining,
        }
    }

    /// One stream. It returns `Ok` only once the worker has drained.
    async fn serve(&mut self, client: &Client, told_to_stop: impl Future<Output = ()>) -> Result<(), Status> {
        let (url, link) = client.node();
        let (frames, outgoing) = mpsc::unbounded_channel();
        let send = |frame| _ = frames.send(frame);
        let gone = || Status::unavailable("the server ended the stream or fell silent");
        send(ConnectRequest { hello: Some(self.hello()), ..Default::default() });
        let mut service = AgentServiceClient::new(link.clone()).max_decoding_message_size(usize::MAX);
        let opening =
            tokio::time::timeout(Duration::from_secs(7), service.connect(UnboundedReceiverStream::new(outgoing)));
        let mut incoming = opening.await.map_err(|_| gone())??.into_inner();
        let welcome = incoming.message().await?.and_then(|frame| frame.welcome).ok_or_else(gone)?;
        let heartbeat =
            welcome.heartbeat.and_then(|heartbeat| heartbeat.try_into().ok()).unwrap_or(Duration::from_secs(1));
        eprintln!("serving {} at {url}", self.args.name);
        self.unacknowledged
            .values()
            .for_each(|result| send(ConnectRequest { results: vec![result.clone()], ..Default::default() }));

        let (mut told_to_stop, mut pulse, mut drained) = (pin!(told_to_stop), tokio::time::interval(heartbeat), false);
        self.heard = Instant::now();
        while !(drained && self.is_idle()) {
            tokio::select! {
                frame = incoming.message() => {
                    let frame = frame?.ok_or_else(gone)?;
                    (self.heard, drained) = (Instant::now(), drained || frame.drained);
                    let received_attempt_ids: Vec<String> = frame.assignments.iter().map(|assignment| assignment.attempt_id.clone()).collect();
                    if !received_attempt_ids.is_empty() {
                        send(ConnectRequest { received_attempt_ids, ..Default::default() });
                    }
                    self.receive(frame, url, &welcome);
                }
                Some(ended) = self.programs.join_next() => {
                    if let Some(result) = ended.ok().filter(|result| self.running.remove(&result.attempt_id).is_some()) {
                        send(ConnectRequest { results: vec![result.clone()], ..Default::default() });
                        self.unacknowledged.insert(result.attempt_id.clone(), result);
                    }
                }
                _ = pulse.tick() => if self.heard.elapsed() > 3 * heartbeat { return Err(gone()) } else { send(ConnectRequest::default()) },
                () = &mut told_to_stop, if !self.draining => {
                    self.draining = true;
                    send(ConnectRequest { drain: true, ..Default::default() });
                }
            }
        }
        Ok(())
    }

    fn receive(&mut self, frame: ConnectResponse, url: &str, welcome: &Welcome) {
        let lease: Duration = welcome.lease.and_then(|lease| lease.try_into().ok()).unwrap_or_default();
        let max_bytes = welcome.max_payload_bytes as u64;
        for assignment in frame.assignments {
            let allowed = lease.saturating_add(timeout_of(&assignment).unwrap_or(Duration::MAX));
            let (id, program) = (
                assignment.attempt_id.clone(),
                program::run(self.args.clone(), assignment, format!("{url}/v1"), max_bytes),
            );
            self.running.insert(id, Running { program: self.programs.spawn(program), allowed });
        }
        for id in frame
            .cancellations
            .iter()
            .map(|ended| &ended.attempt_id)
            .chain(frame.acknowledgements.iter().map(|ended| &ended.attempt_id))
        {
            self.running.remove(id).inspect(|running| running.program.abort());
            self.unacknowledged.remove(id);
        }
    }
}

fn timeout_of(assignment: &Assignment) -> Option<Duration> {
    let message = assignment.message.as_ref()?;
    SystemTime::try_from(message.deadline?).ok()?.duration_since(message.time?.try_into().ok()?).ok()
}
