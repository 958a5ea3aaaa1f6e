//! ripieno is a program and not a library: its public surface is the protos, the command line and the config.
//! `docs/architecture.md` says what each module is for, and which it may import.

mod agents;
mod api;
mod byte_budget;
mod cli;
mod gateway;
mod proto;
mod query;
mod runtime;
mod server;
mod setting;
mod store;
mod telemetry;
mod tls;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
