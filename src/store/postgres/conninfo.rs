//! libpq's two forms of connection string: a URL, and `key=value` pairs.
//!
//! No message here quotes a value, or a word that may be the rest of a badly quoted password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use ripieno_core::{Code, Error, nearest, shorten};

/// Every parameter of libpq 18, with the variable that gives its default, if that is read.
pub const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    // PGCLIENTENCODING describes the terminal of whoever runs psql.
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", Some("PGGSSDELEGATION")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", Some("PGGSSLIB")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", Some("PGKRBSRVNAME")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", Some("PGSSLCOMPRESSION")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

const URL_FORM: &str =
    "write postgres://USER:PASSWORD@HOST:PORT/NAME?sslmode=MODE, with special characters percent-encoded";
const PAIRS_FORM: &str =
    "write host=HOST dbname=NAME password='a b', with \\' and \\\\ inside quotes, or ./NAME for a SQLite file";

/// The parameters that a connection string sets. Of two with one name, the later counts.
#[derive(Default)]
pub struct Conninfo {
    pub values: BTreeMap<&'static str, String>,
    has_password: bool,
}

fn unreadable(why: &str, form: &str) -> Error {
    Code::InvalidArgument.error(format!("the database's connection string cannot be read: {why}; {form}"))
}

fn after_scheme(text: &str) -> Option<&str> {
    text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"))
}

fn trim(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// Whether the text is for PostgreSQL, and not a file's path. One that is neither is refused, as a mistyped
/// address would otherwise become the name of a new, empty store.
pub fn is_connection_string(text: &str) -> Result<bool, Error> {
    let text = trim(text);
    let first_segment = text.split('/').next().unwrap_or_default();
    let separator = first_segment.find(['=', ':', '：', '＝']).filter(|&at| at > 0).map(|at| &first_segment[at..]);
    if after_scheme(text).is_some() || separator.is_some_and(|rest| rest.starts_with('=')) {
        return Ok(true);
    }
    let lacks_colon =
        first_segment.to_lowercase().starts_with("postgres") && text[first_segment.len()..].starts_with("//");
    if separator.is_some() || lacks_colon || text.contains("://") {
        return Err(Code::InvalidArgument.error(
            "the database must be a file's path, a postgres:// URL, or key=value pairs such as host=HOST dbname=NAME; \
             write ./ before the name of a file that has a colon",
        ));
    }
    Ok(false)
}

impl Conninfo {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (text, mut info) = (trim(text), Self::default());
        match after_scheme(text) {
            Some(rest) => info.read_url(rest)?,
            None => info.read_pairs(text)?,
        }
        Ok(info)
    }

    fn set(&mut self, key: &str, value: String, form: &str) -> Result<(), Error> {
        let Some(&(name, _)) = PARAMETERS.iter().find(|(name, _)| *name == key) else {
            let suggestion = nearest(key, PARAMETERS.iter().map(|(name, _)| *name));
            let why = match suggestion {
                Some(name) => format!("it has an unknown parameter (did you mean {name}?)"),
                None if self.has_password || value.contains('@') || key.contains(['@', ':']) => {
                    "it has an unknown parameter, which may be a part of the password".into()
                }
                None => format!("it has the unknown parameter {:?}", shorten(key, 64)),
            };
            return Err(unreadable(&why, form));
        };
        // `user= password=x` gives the user that whole text, which PostgreSQL's error would then repeat.
        if name != "password" && (value.contains("password=") || value.contains("://")) {
            return Err(unreadable(&format!("the value of {name} holds another parameter or a URL"), form));
        }
        self.has_password = name == "password";
        self.values.insert(name, value);
        Ok(())
    }

    fn read_pairs(&mut self, mut rest: &str) -> Result<(), Error> {
        let is_space = |c: char| c.is_ascii_whitespace();
        while !rest.is_empty() {
            let pair = rest.split_once('=').map(|(key, after)| (key.trim_end_matches(is_space), after));
            let Some((key, after)) = pair.filter(|(key, _)| !key.contains(is_space)) else {
                return Err(unreadable("a word has no = after it", PAIRS_FORM));
            };
            let after = after.trim_start_matches(is_space);
            let is_quoted = after.starts_with('\'');
            let (mut characters, mut value) = (after[usize::from(is_quoted)..].chars(), String::new());
            loop {
                match characters.next() {
                    None if is_quoted => return Err(unreadable("a quote is not closed", PAIRS_FORM)),
                    None => break,
                    Some('\'') if is_quoted => break,
                    Some(c) if !is_quoted && is_space(c) => break,
                    Some('\\') => value.extend(characters.next()),
                    Some(c) => value.push(c),
                }
            }
            self.set(key, value, PAIRS_FORM)?;
            rest = characters.as_str().trim_start_matches(is_space);
        }
        Ok(())
    }

    fn read_url(&mut self, rest: &str) -> Result<(), Error> {
        let (credentials, rest) =
            rest.split_once('@').filter(|(before, _)| !before.contains('/')).unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        if rest.contains('@') {
            return Err(unreadable("its password or database name has an @ or a /", URL_FORM));
        }
        let (addresses, dbname) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(host_and_port).collect::<Result<_, _>>()?;
        let (host, port) = (hosts.join(","), ports.join(","));
        for (key, value) in
            [("password", password), ("user", user), ("host", &host), ("port", &port), ("dbname", dbname)]
        {
            if !value.is_empty() {
                self.set(key, decode(value)?, URL_FORM)?;
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| unreadable("a parameter has no =", URL_FORM))?;
            match (decode(key)?.as_str(), decode(value)?) {
                // JDBC's spelling, which libpq also reads.
                ("ssl", value) if value == "true" => self.set("sslmode", "require".into(), URL_FORM)?,
                (key, value) => self.set(key, value, URL_FORM)?,
            }
        }
        Ok(())
    }
}

fn host_and_port(address: &str) -> Result<(&str, &str), Error> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    match bracketed.split_once(']') {
        Some((host, port)) if !host.is_empty() && (port.is_empty() || port.starts_with(':')) => {
            Ok((host, port.trim_start_matches(':')))
        }
        _ => Err(unreadable("an IPv6 address is not of the form [ADDRESS]:PORT", URL_FORM)),
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(String::from).ok_or_else(|| unreadable("a percent-encoded part is not UTF-8 text", URL_FORM))
}
