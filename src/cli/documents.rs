//! The files of `ripieno memory import`, as keys and texts.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use ripieno_core::{Json, Name, check_key};
use ripieno_plan::JsonMistake;

use super::{check::read_text, exit::Stop};

const TEXT: [&str; 4] = ["txt", "text", "md", "markdown"];
const LINES: [&str; 2] = ["jsonl", "ndjson"];

pub struct Document {
    pub key: Name,
    pub text: String,
    /// Its file, and its line if the file has several.
    pub place: String,
}

/// Reads all of them before any is stored, so that a bad file changes nothing.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Stop> {
    let mut documents = Vec::new();
    for path in paths {
        if !path.is_dir() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            read_file(path, &name, &mut documents)?;
        } else if read_folder(path, "", &mut documents)? == 0 {
            return Err(Stop::Usage(format!("{} has no .txt, .md or .jsonl file", path.display())));
        }
    }
    let mut places = HashMap::new();
    for Document { key, place, .. } in &documents {
        if let Some(other) = places.insert(key, place).filter(|other| *other != place) {
            return Err(Stop::Usage(format!("{other} and {place} both have the key {key:?}")));
        }
    }
    Ok(documents)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// Returns how many files it read. It leaves out hidden files, other kinds of file, and links to folders.
fn read_folder(folder: &Path, prefix: &str, documents: &mut Vec<Document>) -> Result<usize, Stop> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.map_err(|error| Stop::Usage(format!("cannot read {}: {error}", folder.display())))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = 0;
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let (path, key) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
        if entry.file_type()?.is_dir() {
            files += read_folder(&path, &format!("{key}/"), documents)?;
        } else if path.is_file() && (has_extension(&path, &TEXT) || has_extension(&path, &LINES)) {
            read_file(&path, &key, documents)?;
            files += 1;
        }
    }
    Ok(files)
}

fn read_file(path: &Path, key: &str, documents: &mut Vec<Document>) -> Result<(), Stop> {
    let (text, file) = (read_text(path)?, path.display().to_string());
    if text.contains('\0') {
        return Err(Stop::Usage(format!("{file} is not UTF-8 text; convert it, or save it in that encoding")));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if !has_extension(path, &LINES) {
        documents.push(Document { key: check_key(key).map_err(|error| error.within(&file))?, text, place: file });
        return Ok(());
    }
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let place = format!("{file}:{number}");
        let record = Json::parse(line.into()).map_err(|error| {
            let cause = JsonMistake::of(line, &error).cause;
            Stop::Usage(format!("{place} is not JSON: {cause}; write one object a line"))
        })?;
        let string = |field: &str| {
            let missing = || Stop::Usage(format!("{place} has no string {field:?}; each line needs `key` and `text`"));
            record.get(field).and_then(Json::as_str).ok_or_else(missing)
        };
        let key = check_key(string("key")?).map_err(|error| error.within(&place))?;
        documents.push(Document { key, text: string("text")?.into(), place });
    }
    Ok(())
}
