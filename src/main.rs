//! ripieno is a program and not a library: its public surface is the protos, the command line and the config.
//! `docs/architecture.md` says what each module is for, and which it may import.

mod api;
mod auth;
mod cli;
mod engine;
mod gateway;
mod grounding;
mod journal;
mod ledger;
mod outside;
mod plan;
mod prompt;
mod proto;
mod quality;
mod resident;
mod server;
mod setting;
mod store;
mod task;
mod telemetry;
mod tls;
mod tools;
mod types;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(7717), failure_persistence: None, ..Config::default() }
}
