//! `ripieno file`, and the files of `ripieno run --file`.

use std::{
    fs,
    io::{self, IsTerminal, Read, Write},
    path::{Path, PathBuf},
};

use clap::Subcommand;
use indexmap::IndexMap;
use ripieno_core::{Json, object};
use sha2::{Digest, Sha256};

use super::{
    client::{Client, rpc},
    exit::Stop,
    show::Printer,
};
use crate::{
    proto::{File, ReadFileRequest, WriteFileRequest, file_service_client::FileServiceClient},
    store::PIECE_BYTES,
};

#[derive(Subcommand)]
pub enum Files {
    /// Fetch a file
    Get {
        id: String,
        /// Where to write it [default: stdout]
        #[arg(long, value_name = "PATH")]
        output: Option<PathBuf>,
    },
    /// Upload a file, and print the JSON that stands for it in an input or an answer
    Put {
        path: PathBuf,
        /// [default: the last part of the path]
        #[arg(long)]
        name: Option<String>,
        /// [default: taken from the name]
        #[arg(long, value_name = "TYPE")]
        media_type: Option<String>,
    },
}

pub async fn files(client: &Client, command: Files, out: Printer) -> Result<(), Stop> {
    match command {
        Files::Get { id, output: Some(path) } => {
            let file = save(client, &id, &path).await?;
            if out.json { out.either(&file, String::new) } else { Ok(()) }
        }
        Files::Get { .. } if io::stdout().is_terminal() => {
            Err(Stop::Usage("a file is not printed to a terminal; give --output PATH, or redirect the output".into()))
        }
        Files::Get { id, .. } => download(client, &id, &mut io::stdout()).await.map(drop),
        Files::Put { path, name, media_type } => {
            let file = upload(client, &path, name, media_type).await?;
            out.either(&file, || reference(&file).text().into())
        }
    }
}

fn reference(file: &File) -> Json {
    object! {"$file": file.id, "name": file.name, "size": file.size, "media_type": file.media_type}
}

/// Uploads each `KEY=PATH`, and returns the input with those keys added.
pub async fn add_to_input(client: &Client, input: &str, files: &[(String, String)]) -> Result<String, Stop> {
    let input = Json::parse(input.into()).ok().filter(Json::is_object);
    let input = input.ok_or_else(|| Stop::Usage("--file adds a key to the input, which must be an object".into()))?;
    let mut fields: IndexMap<String, Json> = input.into_fields().collect();
    for (key, _) in files {
        if fields.insert(key.clone(), Json::null()).is_some() {
            return Err(Stop::Usage(format!("--file sets the key {key:?}, which the input has already")));
        }
    }
    for (key, path) in files {
        fields.insert(key.clone(), reference(&upload(client, Path::new(path), None, None).await?));
    }
    Ok(Json::map(fields.iter().map(|(key, value)| (key.as_str(), value))).text().into())
}

async fn upload(client: &Client, path: &Path, name: Option<String>, media_type: Option<String>) -> Result<File, Stop> {
    let unreadable = |error: io::Error| Stop::Usage(format!("cannot read {}: {error}", path.display()));
    let mut source = fs::File::open(path).map_err(unreadable)?;
    let mut request = WriteFileRequest {
        name: name.unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into()),
        media_type: media_type.unwrap_or_default(),
        size: source.metadata().map_err(unreadable)?.len(),
        ..Default::default()
    };
    let mut hasher = Sha256::new();
    loop {
        request.offset += request.data.len() as u64;
        request.data.clear();
        Read::by_ref(&mut source).take(PIECE_BYTES as u64).read_to_end(&mut request.data).map_err(unreadable)?;
        hasher.update(&request.data);
        request.last = request.data.len() < PIECE_BYTES;
        if request.last {
            request.sha256 = hex::encode(hasher.finalize_reset());
        }
        let response = rpc!(client, FileServiceClient.write_file(request.clone())).await?;
        match response.file {
            Some(file) => return Ok(file),
            None => request.upload_id = response.upload_id,
        }
    }
}

async fn download(client: &Client, id: &str, target: &mut impl Write) -> Result<File, Stop> {
    let (mut offset, mut hasher) = (0, Sha256::new());
    loop {
        let response =
            rpc!(client, FileServiceClient.read_file(ReadFileRequest { file_id: id.into(), offset })).await?;
        let file = response.file.unwrap_or_default();
        target.write_all(&response.data)?;
        hasher.update(&response.data);
        offset += response.data.len() as u64;
        if offset >= file.size || response.data.is_empty() {
            target.flush()?;
            if hex::encode(hasher.finalize()) != file.sha256 {
                return Err(Stop::Failed(format!("the content of {id} is damaged: its SHA-256 has changed")));
            }
            return Ok(file);
        }
    }
}

/// A download that fails leaves the path as it was.
async fn save(client: &Client, id: &str, path: &Path) -> Result<File, Stop> {
    let unwritable = |error: io::Error| Stop::Usage(format!("cannot write {}: {error}", path.display()));
    // A device, a pipe or a link must be written to, and not replaced.
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return download(client, id, &mut fs::File::create(path).map_err(unwritable)?).await;
    }
    let partial = path.with_file_name(format!(".ripieno-{:016x}.part", rand::random::<u64>()));
    let mut target = fs::File::create_new(&partial).map_err(unwritable)?;
    let saved = download(client, id, &mut target).await;
    let saved = saved.and_then(|file| fs::rename(&partial, path).map(|()| file).map_err(unwritable));
    saved.inspect_err(|_| _ = fs::remove_file(&partial))
}
