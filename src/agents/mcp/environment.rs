//! Which of this process's variables an MCP server that is a program inherits. None of them may carry a secret.

use std::{collections::BTreeMap, ffi::OsString, path::Path};

/// What the official MCP clients pass to every server.
#[cfg(unix)]
const BASIC: &[&str] = &["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];
#[cfg(windows)]
const BASIC: &[&str] = &[
    "APPDATA",
    "COMSPEC",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATH",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERNAME",
    "USERPROFILE",
];

/// Programs that download a server before they run it, and so need the settings below.
const LAUNCHERS: [&str; 8] = ["npx", "npm", "pnpm", "pnpx", "bunx", "uvx", "uv", "pipx"];

/// Certificate authorities and caches. These names and those in [`ADDRESSES`] match in any letter case.
const SETTINGS: [&str; 15] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_SYSTEM_CA",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "NO_PROXY",
    "NODE_USE_ENV_PROXY",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "NPM_CONFIG_CACHE",
    "UV_CACHE_DIR",
];

/// Proxies and registries. One that has credentials is passed without them, and not left out: that would send the
/// launcher to the public registry, where a private package's name may belong to someone else.
const ADDRESSES: [&str; 12] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NPM_CONFIG_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
];

#[derive(Default)]
pub struct Inherited {
    pub variables: BTreeMap<String, OsString>,
    /// The names of those whose credentials were removed.
    pub stripped: Vec<String>,
}

/// `configured` are the variables that the config gives the program, which take the place of these.
pub fn inherited(program: &str, configured: &BTreeMap<String, String>) -> Inherited {
    let file = if cfg!(windows) { Path::new(program).file_stem() } else { Path::new(program).file_name() };
    let is_launcher = file.is_some_and(|name| LAUNCHERS.iter().any(|known| name == *known));
    let mut inherited = Inherited::default();
    for (name, mut value) in std::env::vars_os() {
        let Ok(name) = name.into_string() else { continue };
        // Windows has `Path` and `SystemRoot`, and ignores the letter case.
        let name = if cfg!(windows) { name.to_uppercase() } else { name };
        let is_in = |names: &[&str]| is_launcher && names.iter().any(|known| known.eq_ignore_ascii_case(&name));
        // Programs differ on which of `https_proxy` and `HTTPS_PROXY` wins, so the config's replaces both.
        if configured.keys().any(|given| given.eq_ignore_ascii_case(&name)) {
            continue;
        }
        if is_in(&ADDRESSES) {
            let written = value.to_string_lossy().into_owned();
            let public = without_credentials(&written);
            if public != written.trim() {
                inherited.stripped.push(name.clone());
            }
            value = public.into();
        } else if !BASIC.contains(&name.as_str()) && !is_in(&SETTINGS) {
            continue;
        }
        inherited.variables.insert(name, value);
    }
    inherited
}

/// Of one address, or of several with spaces between them.
fn without_credentials(addresses: &str) -> String {
    if addresses.split_whitespace().all(|address| address.contains("://")) {
        addresses.split_whitespace().map(public_part).collect::<Vec<_>>().join(" ")
    } else {
        public_part(addresses.trim())
    }
}

/// Drops the user and password, the query, and the path from the first segment that looks like a token.
fn public_part(address: &str) -> String {
    let (scheme, rest) = address.split_at(address.find("://").map_or(0, |at| at + "://".len()));
    let rest = rest.rsplit('@').next().unwrap_or_default().split(['?', '#']).next().unwrap_or_default();
    let looks_like_token = |segment: &str| {
        let has = |class: fn(&u8) -> bool| segment.as_bytes().iter().any(class);
        segment.len() >= 16 && (has(u8::is_ascii_digit) || has(u8::is_ascii_uppercase))
    };
    let mut segments = rest.split_inclusive('/');
    let host = segments.next().unwrap_or_default();
    [scheme, host].into_iter().chain(segments.take_while(|it| !looks_like_token(it.trim_end_matches('/')))).collect()
}
