//! The grammar of `ripieno audit`. Its doc comments are the help.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use clap::Subcommand;
use jiff::{Timestamp, civil::DateTime, tz::Offset};
use ripieno_core::{Time, parse_duration};

#[derive(Subcommand)]
pub enum Audit {
    /// Print the log as JSON Lines
    Export {
        #[arg(long, value_name = "ID")]
        task: Option<String>,
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// From this time on: 2025-03-05, 2025-03-05T14:30:00+08:00, or how long ago, such as 2h
        #[arg(long, value_name = "TIME", value_parser = moment)]
        since: Option<Time>,
        /// Up to this time, and not including it
        #[arg(long, value_name = "TIME", value_parser = moment)]
        until: Option<Time>,
    },
    /// Recompute every hash in the log, or in an export
    Verify {
        #[arg(long, value_name = "ID", conflicts_with_all = ["file", "checkpoint"])]
        task: Option<String>,
        /// An export, or - for stdin. No server is needed
        #[arg(long)]
        file: Option<PathBuf>,
        /// The log must still hold all that this checkpoint covers
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// Who must have signed it: 64 hexadecimal digits, or a PEM file [default: your own signing key]
        #[arg(long, value_name = "KEY", requires = "checkpoint")]
        public_key: Option<String>,
    },
    /// Verify the log and print a signed statement of it, to keep outside the database
    Checkpoint {
        /// An Ed25519 key in PEM [default: RIPIENO_AUDIT_KEY, or ~/.config/ripieno/audit-key.pem, made on first use]
        #[arg(long, value_name = "FILE")]
        signing_key: Option<PathBuf>,
        /// Sign only if the log still holds all that this earlier checkpoint covers
        #[arg(long, value_name = "FILE")]
        previous: Option<PathBuf>,
    },
    /// Delete a finished task's content for good, with every copy of it, and keep the events
    #[command(group = clap::ArgGroup::new("what").required(true).args(["task", "conversation", "user"]))]
    Erase {
        task: Option<String>,
        /// Cancel and erase every turn of a conversation, and forget its id
        #[arg(long, value_name = "ID")]
        conversation: Option<String>,
        /// Cancel and erase every task of a user, and forget their name
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// The key that it belongs to, if several have one of that name
        #[arg(long, value_name = "KEY", conflicts_with = "task")]
        owner: Option<String>,
        /// List what would be erased, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Refuse if more other tasks than this hold copies [default: 100]
        #[arg(long, value_name = "N")]
        max_copies: Option<u32>,
    },
    /// Delete old finished tasks for good, events and all
    Prune {
        /// How long ago they must have ended, such as 90d
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        older_than: Duration,
        /// Count them, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
}

/// Without an offset it is in UTC.
fn moment(text: &str) -> Result<Time, &'static str> {
    let civil = || Offset::UTC.to_timestamp(text.trim().parse::<DateTime>().ok()?).ok();
    let absolute = text.trim().parse::<Timestamp>().ok().or_else(civil).map(|moment| Time(moment.as_millisecond()));
    let ago = || Some(Time::from(SystemTime::now()).minus(parse_duration(text).ok()?));
    absolute.or_else(ago).ok_or("write 2025-03-05, 2025-03-05T14:30:00+08:00, or how long ago, such as 2h")
}
