//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::{fs, path::Path};

/// The password on the first line that matches the host, port, database and user, or why there is none.
pub fn look_up(path: &Path, wanted: [&str; 4]) -> Result<Vec<u8>, String> {
    let unusable = |why: &dyn std::fmt::Display| format!("the password file {} {why}", path.display());
    let unreadable = |error: std::io::Error| unusable(&format!("cannot be read: {error}"));
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(unusable(&"is not a plain file"));
    }
    // Windows has no such modes, and libpq checks nothing there.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(unusable(&"is not used, because others have access to it; run chmod 600 on it"));
    }
    let content = fs::read(path).map_err(unreadable)?;
    let lines = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).split(|&byte| byte == b'\n');
    let password = lines.filter(|line| !line.starts_with(b"#")).find_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for wanted in wanted {
            let is_wildcard = rest.starts_with(b"*:");
            let (value, after) = field(rest);
            rest = after.filter(|_| is_wildcard || value == wanted.as_bytes())?;
        }
        Some(field(rest).0)
    });
    password
        .filter(|password| !password.is_empty())
        .ok_or_else(|| unusable(&format!("has no line for {}", wanted.join(":"))))
}

/// The first field without its escapes, and what follows its colon, if it has one.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut value, mut bytes) = (Vec::new(), line.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b':' => return (value, Some(bytes.as_slice())),
            b'\\' => value.push(bytes.next().copied().unwrap_or(byte)),
            _ => value.push(byte),
        }
    }
    (value, None)
}
