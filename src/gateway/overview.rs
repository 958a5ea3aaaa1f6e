//! The models as an operator sees them: each with its prices, and where those came from.

use std::{collections::BTreeSet, time::SystemTime};

use ripieno_core::{Error, Name};

use super::{Catalog, price_list::Band};

/// Words in the names of listed models that no route of the server can call.
const OTHER_MEDIA: [&str; 7] = ["realtime", "live", "image", "tts", "transcribe", "voice", "instruct"];

pub struct ModelOverview {
    pub name: Name,
    pub provider: Name,
    /// The provider's name for it.
    pub remote: String,
    pub is_configured: bool,
    pub has_configured_price: bool,
    /// At the tier that its `options` ask for. Empty if it has no price.
    pub bands: Vec<Band>,
}

impl Catalog {
    /// The name of the provider that serves a model, if the caller may use that model.
    pub fn provider_of(&self, agent: Option<&Name>, name: &str) -> Result<Name, Error> {
        let model = self.model(name)?;
        self.check_allowed(agent, &model.name).map(|()| model.provider.name.clone())
    }

    /// `agent` is the caller, if it is one.
    pub fn overview(&self, agent: Option<&Name>, name: &str) -> Result<ModelOverview, Error> {
        let model = self.model(name)?;
        self.check_allowed(agent, &model.name)?;
        Ok(ModelOverview {
            name: model.name.clone(),
            provider: model.provider.name.clone(),
            remote: model.remote.clone(),
            is_configured: self.is_configured(&model.name),
            has_configured_price: model.has_configured_price(),
            bands: model.usual_bands(SystemTime::now()),
        })
    }

    /// In order of name: the config's models, and those with a built-in price that providers from the environment serve.
    pub fn overviews(&self, agent: Option<&Name>, after: &str) -> impl Iterator<Item = ModelOverview> {
        let listed = self.listed_names().filter(|name| !OTHER_MEDIA.iter().any(|word| name.contains(word)));
        let names: BTreeSet<Name> =
            self.list(agent).map(|(name, _)| name.clone()).chain(listed.map(Name::from)).collect();
        names.into_iter().filter(move |name| name.as_str() > after).filter_map(move |name| {
            let model = self.overview(agent, &name).ok()?;
            (model.name == name && (model.is_configured || !model.bands.is_empty())).then_some(model)
        })
    }
}
