//! What starts a stored plan by itself.

use ripieno_core::{Error, Json, Layer, Limits, Name, check_name};
use serde::{Deserialize, Serialize};

use super::{Fuel, Schedule, Scope, Template};

#[derive(Debug)]
pub struct Trigger {
    pub source: TriggerSource,
    /// A time that comes during an earlier run of its schedule waits for that, and is not skipped.
    pub queues: bool,
    pub(crate) when: Option<Template>,
    pub(crate) input: Option<Template>,
}

/// Its serde form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerSource {
    Schedule(Schedule),
    Topic(Name),
}

pub fn check_topic(topic: &str) -> Result<Name, Error> {
    check_name("topic", topic, &['-', '.'])
}

impl Trigger {
    /// The input of the task that a message starts, unless `when` is false. A schedule's message is `{}`.
    pub fn input_for(&self, message: &Json, limits: &Limits) -> Result<Option<Json>, Error> {
        let (scope, fuel) = (&MessageScope(message), &mut Fuel::new(limits));
        if let Some(when) = &self.when
            && !when.holds(scope, fuel).map_err(|error| error.within("the trigger's when"))?
        {
            return Ok(None);
        }
        let input = self.input.as_ref().map_or_else(|| Ok(message.clone()), |input| input.render(scope, fuel));
        input.map(Some).map_err(|error| error.within("the trigger's input"))
    }
}

struct MessageScope<'a>(&'a Json);

impl Scope for MessageScope<'_> {
    fn name(&self, name: &str) -> Option<Json> {
        (name == "input").then(|| self.0.clone())
    }

    fn step(&self, _: &str, _: &str) -> Option<Json> {
        None
    }

    fn memory(&self, _: Layer, _: Option<&str>) -> Option<Json> {
        None
    }
}
