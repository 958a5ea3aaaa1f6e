//! Notices edits by comparing listings of the folder.
//!
//! Listing works alike on every system, on mounted and network folders, and for every way in which editors save.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use walkdir::{DirEntry, WalkDir};

const LIST_EVERY: Duration = Duration::from_millis(100);
/// An editor may take several steps to save a file.
const SETTLE: Duration = Duration::from_millis(40);

const SKIPPED_FOLDERS: [&str; 6] = ["node_modules", "vendor", "target", "build", "dist", "__pycache__"];
const SOURCE_EXTENSIONS: [&str; 16] =
    ["py", "go", "mod", "sum", "js", "mjs", "cjs", "ts", "mts", "rs", "java", "kt", "rb", "php", "sh", "ps1"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It may be a plan.
    Yaml,
    Source,
    /// `.env` or the config.
    Settings,
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "yaml" | "yml" => Some(Self::Yaml),
            extension => SOURCE_EXTENSIONS.contains(&extension).then_some(Self::Source),
        }
    }
}

/// Files that were made, edited or deleted.
pub type Changes = BTreeMap<PathBuf, Kind>;

#[derive(PartialEq)]
struct Stamp {
    kind: Kind,
    modified: Option<SystemTime>,
    bytes: u64,
}

impl Stamp {
    fn of(path: &Path, kind: Kind) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self { kind, modified: metadata.modified().ok(), bytes: metadata.len() })
    }
}

type Listing = BTreeMap<PathBuf, Stamp>;

pub struct Watcher {
    /// Watched wherever they are, and whether or not they exist yet.
    named: Vec<(PathBuf, Kind)>,
    seen: Listing,
}

impl Watcher {
    pub fn new(named: Vec<(PathBuf, Kind)>) -> Self {
        Self { named, seen: Listing::new() }
    }

    /// What has changed since the last call, which at first is every file.
    pub async fn changes(&mut self) -> Changes {
        let listing = self.list().await;
        self.advance_to(listing)
    }

    /// Waits until something has changed. Cancelling it loses no change.
    pub async fn next_changes(&mut self) -> Changes {
        loop {
            let started = Instant::now();
            let listing = self.list().await;
            if listing == self.seen {
                // A large folder is listed less often, so that this takes at most a tenth of a core.
                tokio::time::sleep(LIST_EVERY.max(9 * started.elapsed())).await;
                continue;
            }
            tokio::time::sleep(SETTLE).await;
            let settled = self.list().await;
            if settled == listing {
                return self.advance_to(settled);
            }
        }
    }

    /// For a file that `dev` has written itself.
    pub fn mark_seen(&mut self, path: &Path, kind: Kind) {
        if let Some(stamp) = Stamp::of(path, kind) {
            self.seen.insert(path.into(), stamp);
        }
    }

    fn advance_to(&mut self, listing: Listing) -> Changes {
        let all = listing.iter().chain(&self.seen);
        let changed = all.filter(|(path, _)| listing.get(*path) != self.seen.get(*path));
        let changes = changed.map(|(path, stamp)| (path.clone(), stamp.kind)).collect();
        self.seen = listing;
        changes
    }

    async fn list(&self) -> Listing {
        let named = self.named.clone();
        tokio::task::spawn_blocking(move || list(named)).await.unwrap_or_default()
    }
}

fn list(named: Vec<(PathBuf, Kind)>) -> Listing {
    let entries = WalkDir::new(".").into_iter().filter_entry(|entry| entry.depth() == 0 || !is_skipped(entry));
    let found = entries.flatten().filter_map(|entry| {
        let kind = Kind::of(entry.path())?;
        Some((entry.path().strip_prefix(".").ok()?.to_owned(), kind))
    });
    found.chain(named).filter_map(|(path, kind)| Stamp::of(&path, kind).map(|stamp| (path, stamp))).collect()
}

fn is_skipped(entry: &DirEntry) -> bool {
    let (name, path) = (entry.file_name(), entry.path());
    let is_environment = || path.join("pyvenv.cfg").exists() || path.join("conda-meta").exists();
    name.as_encoded_bytes().starts_with(b".")
        || entry.file_type().is_dir() && (SKIPPED_FOLDERS.map(OsStr::new).contains(&name) || is_environment())
}
