//! Who is calling. What each caller may do is the API's business.

mod attempt;
mod meter;
mod token;

use std::{
    collections::HashMap,
    future,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use ripieno_core::{Code, Digest, Error, Name, TaskId, Time, check_name};
use ripieno_machine::{
    rows::{KeyRow, Role},
    task::SERVER,
};
use tokio_util::sync::CancellationToken;

use self::meter::Meter;
pub use self::{attempt::AttemptKey, meter::OpenCall, token::ConversationToken};
use crate::runtime::Engine;

pub const ANONYMOUS: Name = Name::new_static("anonymous");
const FIRST_KEY: Name = Name::new_static("admin");
const METERED_CONVERSATIONS: usize = 20_000;

#[derive(Clone)]
pub struct Auth(Arc<Inner>);

struct Inner {
    engine: Engine,
    /// Once on, never off.
    keys_are_on: AtomicBool,
    anonymous: Caller,
    known: Mutex<Known>,
    /// The allowances of tokens, by key and conversation.
    conversations: parking_lot::Mutex<quick_cache::unsync::Cache<(Name, Name), Arc<Meter>>>,
}

#[derive(Default)]
struct Known {
    /// The keys in use on this node, by the hash of their secrets.
    keys: HashMap<Digest, Caller>,
    /// Rises when keys may have changed, so that a look-up that began earlier is not trusted.
    generation: u64,
    agents: HashMap<Name, Arc<Meter>>,
}

#[derive(Clone)]
pub struct Caller {
    /// A key's name, or for an attempt the name of the key that submitted its task.
    pub name: Name,
    pub principal: Principal,
    pub meter: Arc<Meter>,
    revoked: CancellationToken,
    expires: Option<Time>,
}

#[derive(Clone)]
pub enum Principal {
    Key(Role, Arc<[Name]>),
    Attempt(Arc<AttemptKey>),
    Conversation(Arc<ConversationToken>),
}

impl Caller {
    pub fn role(&self) -> Option<Role> {
        if let Principal::Key(role, _) = self.principal { Some(role) } else { None }
    }

    /// The key whose tasks are the only ones that it may see, if it is so confined.
    pub fn confinement(&self) -> Option<&Name> {
        (!matches!(self.role(), Some(Role::Admin | Role::Approver | Role::Viewer))).then_some(&self.name)
    }

    pub fn may_serve(&self, agent: &Name) -> bool {
        matches!(&self.principal, Principal::Key(role, agents) if *role == Role::Admin || agents.contains(agent))
    }

    /// Completes when the key is revoked or expires.
    pub fn ended(&self) -> impl Future<Output = Error> + Send + use<> {
        let (revoked, expires) = (self.revoked.clone(), self.expires);
        async move {
            let expiry = async {
                if let Some(time) = expires {
                    tokio::time::sleep(time.since(now())).await
                } else {
                    future::pending().await
                }
            };
            tokio::select! {
                () = revoked.cancelled() => Code::Unauthenticated.error("the key was revoked"),
                () = expiry => Code::Unauthenticated.error("the key has expired"),
            }
        }
    }
}

fn now() -> Time {
    SystemTime::now().into()
}

fn hash(secret: &str) -> Digest {
    Digest::of(&[secret.as_bytes()])
}

impl Auth {
    /// `first_key` becomes the key named `admin`.
    pub async fn start(engine: Engine, first_key: Option<&str>) -> Result<Self, Error> {
        let mut changes = engine.feed.subscribe(Some(TaskId::ADMIN));
        if let Some(secret) = first_key {
            if engine.store.key_by_hash(hash(secret)).await?.is_some_and(|key| key.name != FIRST_KEY) {
                return Err(
                    Code::InvalidArgument.error("RIPIENO_ADMIN_KEY is the secret of another key; choose a new one")
                );
            }
            let key = KeyRow {
                name: FIRST_KEY,
                hash: hash(secret),
                role: Role::Admin,
                agents: Vec::new(),
                created: now(),
                expires: None,
                revoked: None,
                replaced: Vec::new(),
            };
            engine.create_key(key, true, SERVER).await?;
        }
        let (principal, meter) = (Principal::Key(Role::Admin, Arc::default()), Meter::new(&engine.limits));
        let anonymous = Caller { name: ANONYMOUS, principal, meter, revoked: CancellationToken::new(), expires: None };
        let conversations = parking_lot::Mutex::new(quick_cache::unsync::Cache::new(METERED_CONVERSATIONS));
        let (keys_are_on, known) = Default::default();
        let auth = Self(Arc::new(Inner { engine, keys_are_on, anonymous, known, conversations }));
        auth.refresh().await?;
        let follower = auth.clone();
        tokio::spawn(async move {
            while changes.news.changed().await.is_ok() {
                while follower.refresh().await.is_err() {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        });
        Ok(auth)
    }

    pub fn keys_are_on(&self) -> bool {
        self.0.keys_are_on.load(Ordering::Relaxed)
    }

    /// The one allowance of all who call without a key.
    pub fn keyless_meter(&self) -> &Meter {
        &self.0.anonymous.meter
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the streams of every key that no longer holds.
    async fn refresh(&self) -> Result<(), Error> {
        let store = &self.0.engine.store;
        if !self.keys_are_on() && !store.list_keys("", 1).await?.is_empty() {
            self.0.keys_are_on.store(true, Ordering::Relaxed);
            self.0.anonymous.revoked.cancel();
        }
        let (hashes, names): (Vec<Digest>, Vec<Name>) = {
            let mut known = self.known();
            known.generation += 1;
            known.keys.iter().map(|(hash, caller)| (*hash, caller.name.clone())).unzip()
        };
        let rows = store.keys(&names).await?;
        for (hash, name) in hashes.iter().zip(&names) {
            if rows.get(name).is_none_or(|row| row.hash != *hash || row.revoked.is_some()) {
                self.known().keys.remove(hash).inspect(|caller| caller.revoked.cancel());
            }
        }
        Ok(())
    }

    pub async fn authenticate(&self, secret: Option<&str>) -> Result<Caller, Error> {
        let engine = &self.0.engine;
        if let Some(key) = secret.and_then(|secret| AttemptKey::open(secret, &engine.identity.secret)) {
            let key = key?;
            let meter =
                self.known().agents.entry(key.agent.clone()).or_insert_with(|| Meter::new(&engine.limits)).clone();
            return Ok(Caller {
                name: key.owner.clone(),
                principal: Principal::Attempt(Arc::new(key)),
                meter,
                revoked: CancellationToken::new(),
                expires: None,
            });
        }
        if let Some(token) = secret.and_then(|secret| secret.strip_prefix(token::PREFIX)) {
            return self.authenticate_token(token).await;
        }
        if !self.keys_are_on() {
            return Ok(self.0.anonymous.clone());
        }
        let why = "this server needs a key: set RIPIENO_KEY, or send `authorization: Bearer KEY`";
        self.caller_with(hash(secret.ok_or_else(|| Code::Unauthenticated.error(why))?)).await
    }

    /// The key whose secret has this hash.
    async fn caller_with(&self, hash: Digest) -> Result<Caller, Error> {
        let (engine, refuse) = (&self.0.engine, |why: &str| Code::Unauthenticated.error(why));
        loop {
            let generation = {
                let known = self.known();
                match known.keys.get(&hash) {
                    Some(caller) if caller.expires.is_some_and(|time| time <= now()) => {
                        return Err(refuse("the key has expired"));
                    }
                    Some(caller) => return Ok(caller.clone()),
                    None => known.generation,
                }
            };
            let row =
                engine.store.key_by_hash(hash).await?.ok_or_else(|| refuse("the key is not known to this server"))?;
            if row.revoked.is_some() {
                return Err(refuse("the key was revoked"));
            }
            let mut known = self.known();
            if known.generation == generation {
                let (principal, meter) = (Principal::Key(row.role, row.agents.into()), Meter::new(&engine.limits));
                known.keys.entry(hash).or_insert(Caller {
                    name: row.name,
                    principal,
                    meter,
                    revoked: CancellationToken::new(),
                    expires: row.expires,
                });
            }
        }
    }

    /// Returns the key, and its secret for the only time.
    pub async fn create_key(
        &self,
        name: &str,
        role: Role,
        agents: &[String],
        lifetime: Option<Duration>,
        actor: Name,
    ) -> Result<(KeyRow, String), Error> {
        if !self.keys_are_on() {
            return Err(Code::FailedPrecondition
                .error("this server has no keys; start it with RIPIENO_ADMIN_KEY set to turn them on"));
        }
        let name = check_name("key name", name, &['-'])?;
        if name == ANONYMOUS {
            return Err(Code::AlreadyExists
                .error("the name \"anonymous\" stands for callers of a server without keys; choose another"));
        }
        if agents.is_empty() == (role == Role::Worker) {
            return Err(Code::InvalidArgument.error("a worker's key must name its agents, and no other key may"));
        }
        let agents = agents.iter().map(|agent| check_name("agent name", agent, &['-'])).collect::<Result<_, _>>()?;
        let secret = format!("rpk_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let key = KeyRow {
            name,
            hash: hash(&secret),
            role,
            agents,
            created: now(),
            expires: lifetime.map(|lifetime| now() + lifetime),
            revoked: None,
            replaced: Vec::new(),
        };
        Ok((self.0.engine.create_key(key, false, actor).await?, secret))
    }

    /// On this node it holds by the time that this returns. The others follow the log.
    pub async fn revoke_key(&self, name: Name, actor: Name) -> Result<KeyRow, Error> {
        let key = self.0.engine.revoke_key(name, actor).await?;
        self.refresh().await.map(|()| key)
    }
}
