//! `ripieno model`.

use clap::Subcommand;
use ripieno_core::NanoUsd;

use super::{
    client::{Client, pages, rpc},
    exit::Stop,
    model_test,
    show::Printer,
};
use crate::proto::{self, ListModelsRequest, ModelPrices, PriceSource, model_service_client::ModelServiceClient};

#[derive(Subcommand)]
pub enum Model {
    /// Show each model, its price for a million tokens, and where that came from
    List {
        /// Show only the model that a call with this name would reach
        name: Option<String>,
    },
    /// Make a few small, paid calls, and report whether the key, the cap, usage, tools and structured output work
    Test {
        /// The model, as a call would name it
        name: String,
    },
}

pub async fn model(client: &Client, command: Model, out: Printer) -> Result<(), Stop> {
    match command {
        Model::List { name } => list(client, name.unwrap_or_default(), out).await,
        Model::Test { name } => model_test::test(client, &name, out).await,
    }
}

async fn list(client: &Client, name: String, out: Printer) -> Result<(), Stop> {
    let request = ListModelsRequest { name, ..Default::default() };
    let mut models = pages!(client, ModelServiceClient.list_models(request).models, usize::MAX);
    models.sort_by_key(|model| (!model.configured, model.provider.clone()));
    let heading = ["MODEL", "PROVIDER", "NAME THERE", "INPUT", "CACHED", "OUTPUT", "PRICE FROM", "LONG INPUT"];
    out.table(&models, heading, row)?;
    if out.json {
        return Ok(());
    }
    if models.is_empty() {
        return out.line(
            "\nThe config names no model. A provider from the server's environment (OPENAI_API_KEY, OPENAI_BASE_URL or \
             ANTHROPIC_API_KEY) serves any name; `ripieno model list NAME` shows where one goes.",
        );
    }
    out.line("\nPrices are for a million tokens.")?;
    if models.iter().any(|model| model.prices.is_empty()) {
        out.line("A budget in dollars refuses a model with no price. Give it usd_per_mtok in the config.")?;
    }
    if models.iter().any(|model| !model.configured) {
        out.line("A provider from the environment also serves names that are not shown here, but without a price.")?;
    }
    Ok(())
}

fn row(model: &proto::Model) -> [String; 8] {
    let price = |of: fn(&ModelPrices) -> i64| model.prices.first().map_or("-".into(), |it| NanoUsd(of(it)).to_string());
    let long_input = model.prices.iter().skip(1).map(|prices| {
        format!("over {}: {} in, {} out", prices.above_input_tokens, NanoUsd(prices.input), NanoUsd(prices.output))
    });
    [
        model.name.clone(),
        model.provider.clone(),
        if model.provider_model == model.name { "-".into() } else { model.provider_model.clone() },
        price(|prices| prices.input),
        price(|prices| prices.cached_input),
        price(|prices| prices.output),
        match model.price_source() {
            PriceSource::Config => "config".into(),
            PriceSource::BuiltIn => format!("built-in list of {}", model.price_date),
            PriceSource::Unspecified => "no price".into(),
        },
        long_input.collect::<Vec<_>>().join("; "),
    ]
}
