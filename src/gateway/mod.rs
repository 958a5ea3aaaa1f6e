//! Model calls. Every route and RPC takes the one path here: bound, hold, send, settle. It knows nothing of how a
//! call arrived.

mod admission;
mod answer;
mod bound;
mod call;
mod catalog;
mod config;
mod conversation;
mod counting;
mod dialect;
mod exchange;
mod failure;
mod family;
mod fields;
mod opening;
mod overview;
mod presets;
mod price_list;
mod pricing;
mod provider;
mod request;
mod tokenizer;
mod usage;

use std::{sync::Arc, time::Duration};

use ripieno_core::{Code, Error, Json};
use ripieno_machine::task::{Call, Settlement};
use tokio::{
    sync::{Semaphore, mpsc},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    answer::Answered,
    catalog::Catalog,
    config::{AgentConfig, ModelConfig, ProviderConfig},
    conversation::{Content, Ending, Message, Part, Reply, ToolCall},
    dialect::{Dialect, StreamEvent},
    overview::ModelOverview,
    price_list::DATE as PRICE_LIST_DATE,
    provider::StructuredOutput,
};
use crate::{
    byte_budget::{ByteBudget, Reserved},
    runtime::{Engine, Payer},
};

/// How long a call made outside any attempt may wait and run.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(600);
/// An attempt's call has no deadline of its own: it ends with its attempt, whose timeout stands still while it waits.
pub const ATTEMPT_DEADLINE: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

#[derive(Clone)]
pub struct Gateway(Arc<Inner>);

struct Inner {
    engine: Engine,
    catalog: Arc<Catalog>,
    lines: admission::Lines,
    /// For the requests of the calls in flight.
    requests: ByteBudget,
    /// For providers' large replies.
    replies: ByteBudget,
    /// Held while a large request is written for its provider, which takes several copies of it for a moment.
    preparing: Arc<Semaphore>,
    /// A turn for each core, for the smaller requests whose tokens are counted. The tokenizer builds tables anew on each
    /// thread, so a thread for each request would take far more memory.
    counting: Arc<Semaphore>,
    calls: TaskTracker,
    /// Cuts short the calls in flight, which then settle.
    abort: CancellationToken,
}

pub struct ModelRequest {
    pub payer: Payer,
    pub deadline: Instant,
    pub dialect: Dialect,
    pub mode: Mode,
    pub body: Json,
    /// In its attempt's journal.
    pub place: ripieno_machine::task::JournalPlace,
    /// Passed on to the provider.
    pub headers: reqwest::header::HeaderMap,
    /// Its part of `Gateway::request_budget`, if that was taken before the body was read.
    pub reserved: Option<Reserved>,
    /// As [`ripieno_machine::ledger::Hold::leaves_room`].
    pub leaves_room: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The request and its reply pass as they are, so the provider must speak the request's dialect.
    PassThrough,
    /// A chat request is written in whichever API the model needs, and its reply must be an answer.
    Conversation,
    /// A conversation that tests a model. No fallback answers, and a reply that the cap cut short is returned.
    Diagnostic,
}

pub enum Output {
    /// The next event of a streamed reply.
    StreamEvent(StreamEvent),
    /// The last output of a call that succeeded. It is already charged.
    Done(Box<Completion>),
}

pub struct Completion {
    /// As the provider sent it or, for a stream, would have sent it whole.
    pub body: Json,
    answer: Option<Answered>,
    pub call: Call,
    pub settlement: Settlement,
    /// The most output that the hold allowed for. Zero for a reply from the record.
    pub held_output_tokens: i64,
    /// The room for a large reply.
    _reserved: Option<Reserved>,
}

impl Completion {
    /// Only a conversation has one.
    pub fn take_answer(&mut self) -> Result<Answered, Error> {
        self.answer.take().ok_or_else(|| Code::Internal.error("the call was not made as a conversation"))
    }
}

#[derive(Clone, Debug)]
pub struct CallError {
    pub inner: Error,
    /// The provider's own status and body, if it refused the call.
    pub refusal: Option<(u16, String)>,
    /// The model or a filter declined, so asking again would only be paid for again.
    pub is_final: bool,
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self { inner: error, refusal: None, is_final: false }
    }
}

pub type Outputs = mpsc::Receiver<Result<Output, CallError>>;

impl Gateway {
    pub fn new(engine: Engine, catalog: Arc<Catalog>) -> Self {
        Self(Arc::new(Inner {
            engine,
            catalog,
            lines: Default::default(),
            // The caller's, the provider's, and one that is being recorded.
            requests: ByteBudget::new(96 << 20, 3),
            // As it came, and taken apart.
            replies: ByteBudget::new(64 << 20, 2),
            preparing: Arc::new(Semaphore::new(1)),
            counting: Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(2, usize::from).max(2))),
            calls: TaskTracker::new(),
            abort: CancellationToken::new(),
        }))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    pub fn request_budget(&self) -> ByteBudget {
        self.0.requests.clone()
    }

    /// Dropping the receiver hangs up. The call runs in a task of its own, so that it settles all the same.
    pub fn call(&self, request: ModelRequest) -> Outputs {
        let (out, outputs) = mpsc::channel(64);
        let gateway = self.0.clone();
        self.0.calls.spawn(async move {
            let result = call::Caller { gateway: &gateway, request: &request, out: &out }.run().await;
            drop(request);
            tokio::select! {
                biased;
                _ = out.send(result.map(|completion| Output::Done(Box::new(completion)))) => {}
                () = gateway.abort.cancelled() => {}
            }
        });
        outputs
    }

    /// Gives the calls in flight this long to finish, then cuts them short and waits for them to settle.
    pub async fn drain(&self, grace: Duration) {
        self.0.calls.close();
        _ = tokio::time::timeout(grace, self.0.calls.wait()).await;
        self.0.abort.cancel();
        _ = tokio::time::timeout(Duration::from_secs(2), self.0.calls.wait()).await;
    }
}
