//! What a connection string and the `PG*` variables ask for. A parameter that nothing here reads is refused.

use std::{
    collections::BTreeMap,
    env,
    net::IpAddr,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use rand::seq::SliceRandom;
use ripieno_core::{Code, Error};
use rustls::version::{TLS12, TLS13};
use tokio_postgres::{Config, config::ChannelBinding};

use super::{
    APPLICATION,
    conninfo::{Conninfo, PARAMETERS},
    tls::{Roots, SslMode, TlsSettings},
};

const DEFAULT_PORT: u16 = 5432;
const TCP_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Parameters of features that are missing, with the values that do not ask for the feature.
const ONLY_OFF: &[(&str, &[&str])] = &[
    ("client_encoding", &["UTF8", "UTF-8", "auto"]),
    ("gssdelegation", &["0"]),
    ("gssencmode", &["disable", "prefer"]),
    ("max_protocol_version", &["3.0", "3.2", "latest"]),
    ("min_protocol_version", &["3.0"]),
    ("sslcompression", &["0"]),
    ("sslnegotiation", &["postgres"]),
];

pub struct Settings {
    pub hosts: Vec<Host>,
    /// All that is the same for every host. It has no address.
    pub config: Config,
    pub passfile: Option<PathBuf>,
    pub tls: TlsSettings,
    /// For one address, from connecting until the session is ready.
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct Host {
    /// A host name, an IP address, or the folder of a Unix socket.
    pub name: String,
    /// From `hostaddr`, in place of looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

/// libpq's is fixed when it is built: the first on Debian and Red Hat, and the second elsewhere. On Windows it uses TCP.
pub fn default_socket_folder() -> &'static str {
    if cfg!(windows) {
        return "localhost";
    }
    if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "/tmp" }
}

fn default_passfile() -> Option<PathBuf> {
    Some(if cfg!(windows) {
        Path::new(&env::var_os("APPDATA")?).join("postgresql/pgpass.conf")
    } else {
        env::home_dir()?.join(".pgpass")
    })
}

struct Parameter {
    value: String,
    /// The parameter's name, or that of the variable which gave the value.
    source: &'static str,
}

impl Parameter {
    fn refuse(&self, why: &str) -> Error {
        Code::InvalidArgument.error(format!("the database setting {} {why}", self.source))
    }
}

/// The parameters that have not been read yet.
struct Parameters(BTreeMap<&'static str, Parameter>);

impl Parameters {
    fn gather(text: &str) -> Result<Self, Error> {
        let given = Conninfo::parse(text)?.values;
        let mut all: BTreeMap<_, _> =
            given.into_iter().map(|(source, value)| (source, Parameter { value, source })).collect();
        for &(name, variable) in PARAMETERS {
            let Some(source) = variable.filter(|_| !all.contains_key(name)) else { continue };
            let Some(value) = env::var_os(source).filter(|value| !value.is_empty()) else { continue };
            let value =
                value.into_string().map_err(|_| Code::InvalidArgument.error(format!("{source} is not UTF-8")))?;
            all.insert(name, Parameter { value, source });
        }
        Ok(Self(all))
    }

    /// An empty value means the default.
    fn take(&mut self, name: &str) -> Option<Parameter> {
        self.0.remove(name).filter(|parameter| !parameter.value.is_empty())
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.take(name).map(|parameter| parameter.value)
    }

    fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, Error> {
        let parse = |parameter: Parameter| {
            parameter.value.trim().parse().map_err(|_| parameter.refuse("must be a whole number"))
        };
        self.take(name).map(parse).transpose()
    }

    /// Values with commas between them, where an empty one means the default.
    fn list<T: FromStr>(&mut self, name: &str, what: &str) -> Result<Vec<Option<T>>, Error> {
        let Some(parameter) = self.take(name) else { return Ok(Vec::new()) };
        let parse = |item: &str| item.parse().map_err(|_| parameter.refuse(&format!("must be {what}")));
        parameter
            .value
            .split(',')
            .map(str::trim)
            .map(|item| (!item.is_empty()).then(|| parse(item)).transpose())
            .collect()
    }

    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        let Some(parameter) = self.0.remove(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&parameter.value));
        let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        let why = || format!("has a value that ripieno does not support; {name} can be {}", words());
        chosen.map(|&(_, value)| Some(value)).ok_or_else(|| parameter.refuse(&why()))
    }

    fn allow_only(&mut self, name: &str, words: &[&str]) -> Result<(), Error> {
        self.choice(name, &words.iter().map(|word| (*word, ())).collect::<Vec<_>>()).map(drop)
    }
}

impl Settings {
    /// `ca` is the config's `db_ca`.
    pub fn read(text: &str, ca: Option<&Path>) -> Result<Self, Error> {
        let mut parameters = Parameters::gather(text)?;
        for (name, words) in ONLY_OFF {
            parameters.allow_only(name, words)?;
        }
        // A node writes, so for it these three are one: the connector passes over every server that is read-only.
        parameters.allow_only("target_session_attrs", &["any", "primary", "read-write"])?;
        let mut config = session(&mut parameters)?;
        let timeout = match parameters.number::<i32>("connect_timeout")? {
            None => None,
            Some(..=0) => Some(Duration::from_secs(i32::MAX as u64)),
            Some(seconds) => Some(Duration::from_secs(seconds as u64)),
        };
        config.connect_timeout(timeout.unwrap_or(TCP_CONNECT_TIMEOUT));
        let settings = Self {
            hosts: hosts(&mut parameters)?,
            config,
            passfile: parameters.text("passfile").map(PathBuf::from).or_else(default_passfile),
            tls: tls(&mut parameters, ca)?,
            timeout: timeout.unwrap_or(LOGIN_TIMEOUT),
        };
        match parameters.0.into_iter().find(|(_, parameter)| !parameter.value.is_empty()) {
            Some((name, parameter)) => Err(parameter.refuse(&format!("is set, and ripieno does not support {name}"))),
            None => Ok(settings),
        }
    }
}

fn hosts(parameters: &mut Parameters) -> Result<Vec<Host>, Error> {
    let names: Vec<Option<String>> = parameters.list("host", "host names")?;
    let addresses: Vec<Option<IpAddr>> = parameters.list("hostaddr", "an IP address for each host")?;
    let ports: Vec<Option<u16>> = parameters.list("port", "a number up to 65535, or one for each host")?;
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len())
        || ![0, count].contains(&addresses.len())
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Code::InvalidArgument
            .error("the database settings host, hostaddr and port list different numbers of hosts"));
    }
    let host = |index: usize| {
        let address = addresses.get(index).copied().flatten();
        let name = names.get(index).cloned().flatten().or_else(|| address.map(|address| address.to_string()));
        let port = ports.get(index).or(ports.first()).copied().flatten().unwrap_or(DEFAULT_PORT);
        Host { name: name.unwrap_or_else(|| default_socket_folder().into()), address, port }
    };
    let mut hosts: Vec<Host> = (0..count).map(host).collect();
    if parameters.choice("load_balance_hosts", &[("disable", false), ("random", true)])? == Some(true) {
        hosts.shuffle(&mut rand::rng());
    }
    Ok(hosts)
}

fn session(parameters: &mut Parameters) -> Result<Config, Error> {
    let mut config = Config::new();
    let nameless = |_| Code::InvalidArgument.error("this process's account has no name; set the database setting user");
    let user = parameters.text("user").map_or_else(whoami::username, Ok).map_err(nameless)?;
    config.dbname(parameters.text("dbname").unwrap_or_else(|| user.clone())).user(user);
    if let Some(password) = parameters.text("password") {
        config.password(password);
    }
    if let Some(options) = parameters.text("options") {
        config.options(options);
    }
    // Nodes know each other's sessions by the first word.
    let fallback = parameters.text("fallback_application_name");
    config.application_name(match parameters.text("application_name").or(fallback) {
        Some(name) if name != APPLICATION => format!("{APPLICATION} {name}"),
        _ => APPLICATION.into(),
    });
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    config.channel_binding(parameters.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer));
    config.keepalives(parameters.number::<i32>("keepalives")? != Some(0));
    // Zero leaves each of these to the system.
    if let seconds @ 1.. = parameters.number::<u64>("keepalives_idle")?.unwrap_or(10) {
        config.keepalives_idle(Duration::from_secs(seconds));
    }
    if let Some(seconds @ 1..) = parameters.number::<u64>("keepalives_interval")? {
        config.keepalives_interval(Duration::from_secs(seconds));
    }
    if let Some(count @ 1..) = parameters.number::<u32>("keepalives_count")? {
        config.keepalives_retries(count);
    }
    if let milliseconds @ 1.. = parameters.number::<u64>("tcp_user_timeout")?.unwrap_or(10_000) {
        config.tcp_user_timeout(Duration::from_millis(milliseconds));
    }
    Ok(config)
}

fn tls(parameters: &mut Parameters, ca: Option<&Path>) -> Result<TlsSettings, Error> {
    use SslMode::*;
    let modes = [
        ("disable", Disable),
        ("allow", Allow),
        ("prefer", Prefer),
        ("require", Require),
        ("verify-ca", VerifyCa),
        ("verify-full", VerifyFull),
    ];
    let old_mode = parameters.choice("requiressl", &[("0", Prefer), ("1", Require)])?;
    let mode = parameters.choice("sslmode", &modes)?.or(old_mode);
    let (mode, roots) = match (ca, parameters.take("sslrootcert")) {
        (Some(_), Some(root)) if root.source == "sslrootcert" => {
            return Err(root.refuse("is set beside db_ca; keep one"));
        }
        (Some(ca), _) => (mode.filter(|mode| *mode == VerifyCa).unwrap_or(VerifyFull), Roots::File(ca.into())),
        (None, Some(root)) if root.value == "system" => match mode {
            None | Some(VerifyFull) => (VerifyFull, Roots::System),
            Some(_) => {
                return Err(
                    root.refuse("is system, which needs sslmode=verify-full: anyone can get a public certificate")
                );
            }
        },
        (None, root) => (mode.unwrap_or(Prefer), root.map_or(Roots::Default, |root| Roots::File(root.value.into()))),
    };
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = parameters.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let max = parameters.choice("ssl_max_protocol_version", &minors[2..])?.unwrap_or(3);
    if min > max {
        return Err(Code::InvalidArgument
            .error("the database setting ssl_min_protocol_version is above ssl_max_protocol_version"));
    }
    let versions = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|(minor, _)| (min..=max).contains(minor));
    Ok(TlsSettings {
        mode,
        roots,
        sends_certificate: parameters.choice("sslcertmode", &[("disable", false), ("allow", true)])?.unwrap_or(true),
        certificate: parameters.text("sslcert").map(PathBuf::from),
        key: parameters.text("sslkey").map(PathBuf::from),
        sends_name: parameters.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
        versions: versions.map(|(_, version)| version).collect(),
    })
}
