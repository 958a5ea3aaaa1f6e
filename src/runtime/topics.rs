//! Publishing a message: working out what it starts, which the node then starts in one commit.

use ripieno_core::{AttemptId, Code, Digest, Error, Json, Limits, Name, TaskId, TraceParent};
use ripieno_machine::{
    node::{Command, Publication, Published, Submit, Subscriber, Triggered},
    plans::Draw,
    task::TaskInput,
    triggers::TriggerRow,
};
use ripieno_plan::{Program, TriggerSource};

use super::{Engine, Giver, HEAVY, PlanSource, offload, plans::Chosen, schedules::is_passing};

/// They share one commit.
const MAX_SUBSCRIBERS: usize = 256;
const MAX_ID_BYTES: usize = 256;

pub struct NewMessage {
    pub topic: Name,
    pub value: Json,
    /// If it is empty, the message is like no other.
    pub id: String,
    /// The key that publishes, or that submitted the task of the attempt that does.
    pub owner: Name,
    pub is_admin: bool,
    pub attempt: Option<AttemptId>,
    pub traceparent: Option<TraceParent>,
}

impl NewMessage {
    /// The store's secret is in it, so nobody can take the id ahead of the message, or learn the message's id from it.
    /// Ids count for one key, and apart for its attempts, so that no publisher can use up those of another.
    fn task_id(&self, plan: &Name, secret: &[u8]) -> TaskId {
        let parts = Json::of(&(&self.owner, self.attempt.is_some(), &self.topic, plan, &self.id));
        let digest = Digest::of(&[b"message", secret, parts.text().as_bytes()]);
        TaskId::trusted(format!("{plan}:{}", hex::encode(&digest.0[..16])))
    }
}

impl Engine {
    pub async fn publish(&self, mut message: NewMessage) -> Result<Published, Error> {
        if message.id.len() > MAX_ID_BYTES {
            return Err(Code::InvalidArgument.error(format!("a message's id can be at most {MAX_ID_BYTES} bytes")));
        } else if message.id.is_empty() {
            message.id = uuid::Uuid::now_v7().to_string();
        }
        let rows = self.store.subscribers(&message.topic, MAX_SUBSCRIBERS + 1).await?;
        if rows.len() > MAX_SUBSCRIBERS {
            let why = format!("more than {MAX_SUBSCRIBERS} plans subscribe to the topic {:?}", message.topic);
            return Err(Code::LimitExceeded.error(why));
        }
        let (mut subscribers, mut bytes) = (Vec::new(), 0);
        for row in rows {
            let task = message.task_id(&row.plan, &self.identity.secret);
            let triggered = match self.prepare_subscriber(&row, &task, &message).await {
                Err(error) if is_passing(&error) => return Err(error),
                triggered => triggered,
            };
            bytes += triggered.iter().flatten().map(|triggered| triggered.submit.input.input.size()).sum::<usize>();
            if bytes > self.limits.payload_bytes {
                let found = format_args!("the inputs of the tasks that the message starts are {bytes} bytes or more");
                return Err(Limits::exceeded(found, "payload_bytes", self.limits.payload_bytes));
            }
            subscribers.push(Subscriber { plan: row.plan, task, triggered });
        }
        let NewMessage { topic, attempt, owner, .. } = message;
        let mailbox = attempt.as_ref().map(|attempt| &attempt.task).or(subscribers.first().map(|first| &first.task));
        let Some(mailbox) = mailbox.cloned() else { return Ok(Published::default()) };
        let publication = Box::new(Publication { topic, owner, attempt, subscribers });
        self.try_ask((mailbox, bytes), |reply| Command::Publish { publication, reply }).await
    }

    async fn prepare_subscriber(
        &self,
        row: &TriggerRow,
        task: &TaskId,
        message: &NewMessage,
    ) -> Result<Option<Triggered>, Error> {
        let (source, draw) = (PlanSource::Stored(row.plan.clone()), Draw::ByKey(task.to_string()));
        let Chosen { program, version, .. } = self.draw_program(source, &draw).await?;
        let (triggers, source) = (&program.plan.triggers, TriggerSource::Topic(message.topic.clone()));
        let indexes = Vec::from_iter((0..triggers.len()).filter(|&index| triggers[index].source == source));
        let mut triggered =
            self.prepare_triggered(program, version, &indexes, message.value.clone(), &message.owner).await?;
        if let Some(triggered) = &mut triggered {
            triggered.submit.input.traceparent = message.traceparent;
            // An attempt passes on only the files of its own task, which follow from the row in `copies`.
            if message.attempt.is_none() {
                let giver = Giver { name: &message.owner, is_admin: message.is_admin };
                self.offer_files(task, &triggered.submit.input.input, giver).await?;
            }
        }
        Ok(triggered)
    }

    /// The task of the first of these triggers that takes the value, checked as if `owner` had submitted it.
    pub(super) async fn prepare_triggered(
        &self,
        program: Program,
        version: i64,
        indexes: &[usize],
        value: Json,
        owner: &Name,
    ) -> Result<Option<Triggered>, Error> {
        let (plan, limits, indexes) = (program.plan.clone(), self.limits.clone(), indexes.to_vec());
        let choose = move || {
            for index in indexes {
                let Some(input) = plan.triggers[index].input_for(&value, &limits)? else { continue };
                limits.check_payload("the task's input", &input)?;
                if let Some(schema) = &plan.header.input_schema {
                    schema.require(&input, Code::InvalidInput, "the task's input does not match input_schema")?;
                }
                input.hash();
                return Ok(Some((index, input)));
            }
            Ok(None)
        };
        let Some((index, input)) = offload(HEAVY, choose).await? else { return Ok(None) };
        let input = TaskInput {
            input,
            metadata: None,
            inheritance: None,
            traceparent: None,
            confined: false,
            names: Default::default(),
            isolation: None,
        };
        let submit = Submit { program, version, input, actor: owner.clone(), copy_of: None, queue: None };
        self.admit(&submit).await?;
        Ok(Some(Triggered { index, submit }))
    }
}
