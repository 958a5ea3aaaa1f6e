//! A layer of memory whose keys an expression computes. It costs only as much as the keys that are looked up.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use indexmap::IndexMap;
use minijinja::{
    Value,
    value::{Enumerator, Object},
};
use ripieno_core::{Error, Json, Layer, Name};

use super::{Fuel, Scope, bridge, weights::BYTES_PER_UNIT};

/// One layer as it is now. Jinja's values cannot borrow, so this does not borrow from its scope.
pub trait LayerView: fmt::Debug + Send + Sync {
    fn get(&self, key: &str) -> Option<Json>;
    fn is_empty(&self) -> bool;
    /// As an object.
    fn whole(&self) -> Json;
}

#[derive(Debug)]
pub struct LazyLayer {
    layer: Layer,
    view: Box<dyn LayerView>,
    found: Mutex<IndexMap<Name, Value>>,
    whole: OnceLock<Json>,
}

impl LazyLayer {
    pub fn new(layer: Layer, view: Box<dyn LayerView>) -> Arc<Self> {
        Arc::new(Self { layer, view, found: Mutex::default(), whole: OnceLock::new() })
    }

    pub fn whole(&self) -> &Json {
        self.whole.get_or_init(|| self.view.whole())
    }

    fn found(&self) -> MutexGuard<'_, IndexMap<Name, Value>> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the scope what was read, and pays for the whole layer if that was put together.
    pub fn settle(&self, scope: &dyn Scope, fuel: &mut Fuel) -> Result<(), Error> {
        let Some(whole) = self.whole.get() else {
            self.found().keys().for_each(|key| scope.note_memory(self.layer, Some(key)));
            return Ok(());
        };
        scope.note_memory(self.layer, None);
        fuel.burn((whole.size() / BYTES_PER_UNIT) as u64)
    }
}

impl Object for LazyLayer {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        if let Some(whole) = self.whole.get() {
            return whole.field(key).as_ref().map(bridge::to_value);
        }
        let mut found = self.found();
        if !found.contains_key(key) {
            found.insert(key.into(), bridge::to_value(&self.view.get(key)?));
        }
        found.get(key).cloned()
    }

    /// The guard of every look-up asks this, so it must not list the keys.
    fn is_true(self: &Arc<Self>) -> bool {
        !self.view.is_empty()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        bridge::keys(self.whole())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.whole().text())
    }
}
