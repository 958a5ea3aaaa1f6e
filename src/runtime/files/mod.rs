//! Who reaches which file. A reference gives no right of its own: a task holds the files that its attempts wrote, that
//! a key gave it, or that came with content which the server copied from another task.

mod write;

use std::collections::HashSet;

use futures_util::Stream;
use indexmap::IndexSet;
use ripieno_core::{Code, Error, File, FileId, Json, Name, TaskId};
use ripieno_machine::{
    rows::TaskRow,
    task::{Assignment, Hop},
};

pub use self::write::{FileWrite, Written};
use super::{Acting, Engine, MemoryOwner, chores::Chore, offload};
use crate::store::{FileChange, FileRow, Gift, Holder};

const FILES_PER_COMMIT: usize = 256;
/// Each takes a query.
const MAX_FILES_IN_TRACE: usize = 1000;

/// Who reads, writes or gives a file.
#[derive(Clone)]
pub enum FileUser {
    /// With the key that submitted its task.
    Attempt(Acting, Name),
    /// It reaches its own uploads, and the files of its own tasks or else of all.
    Key { name: Name, reaches_all: bool },
}

impl FileUser {
    pub fn of(assignment: &Assignment) -> Self {
        let acting = Acting { attempt: assignment.id.clone(), agent: assignment.agent.clone() };
        Self::Attempt(acting, assignment.owner.clone())
    }

    fn holder(&self) -> Holder {
        match self {
            Self::Attempt(acting, owner) => Holder { chain: acting.attempt.task.clone(), owner: owner.clone() },
            Self::Key { name, .. } => Holder::key(name),
        }
    }

    fn missing(&self, id: &FileId) -> Error {
        Code::NotFound.error(match self {
            Self::Attempt(acting, _) => {
                format!("task {} has no file {id}; it was not given the file, or that is gone", acting.attempt.task)
            }
            Self::Key { .. } => format!(
                "there is no file {id} that this key may use; a file goes when its task is erased or pruned, or after \
                 an hour without a task"
            ),
        })
    }
}

/// A key that sends a task a value. Only an admin gives the files of other keys' tasks: an approver, who may read
/// them, could be made to pass on a reference that a plan has made up.
pub struct Giver<'a> {
    pub name: &'a Name,
    pub is_admin: bool,
}

async fn references(json: &Json) -> Result<IndexSet<FileId>, Error> {
    let json = json.clone();
    offload(json.size(), move || Ok(FileId::all_in(json.text()))).await
}

impl Engine {
    async fn change_files(&self, change: FileChange, bytes: usize) -> Result<(), Error> {
        let held = (self.try_place()?, self.room_for(bytes).await);
        self.chore(|done| Chore::Files { change, held: Box::new(held), done }).await?
    }

    async fn file_row(&self, user: &FileUser, id: &FileId) -> Result<FileRow, Error> {
        let found = match user {
            FileUser::Attempt(..) => self.store.held_file(&user.holder(), id).await?,
            FileUser::Key { name, reaches_all } => match self.store.file_of_key(name, id).await? {
                None if *reaches_all => self.store.file_of_any_task(id).await?,
                found => found,
            },
        };
        found.ok_or_else(|| user.missing(id))
    }

    async fn require_active(&self, user: &FileUser) -> Result<(), Error> {
        match user {
            FileUser::Attempt(acting, _) => self.require_running(acting.attempt.clone()).await,
            FileUser::Key { .. } => Ok(()),
        }
    }

    pub async fn file(&self, user: &FileUser, id: &FileId) -> Result<File, Error> {
        self.require_active(user).await?;
        Ok(self.file_row(user, id).await?.file)
    }

    /// A file, and the next piece of it.
    pub async fn read_file(&self, user: &FileUser, id: &FileId, offset: u64) -> Result<(File, Vec<u8>), Error> {
        self.require_active(user).await?;
        let FileRow { file, content, .. } = self.file_row(user, id).await?;
        if offset > file.size {
            let message = format!("the offset {offset} is past the end of {id}, which has {} bytes", file.size);
            return Err(Code::InvalidArgument.error(message));
        }
        if offset == file.size {
            return Ok((file, Vec::new()));
        }
        if let Some(piece) = self.store.file_piece(&content, offset).await? {
            return Ok((file, piece));
        }
        // It may have been erased meanwhile.
        self.file_row(user, id).await?;
        Err(Code::Internal.error(format!("the stored content of {id} is damaged after byte {offset}")))
    }

    /// The whole content, a piece at a time.
    pub fn file_pieces(&self, user: FileUser, file: &File) -> impl Stream<Item = Result<Vec<u8>, Error>> + use<> {
        let (engine, id, size) = (self.clone(), file.id.clone(), file.size);
        async_stream::try_stream! {
            let mut offset = 0;
            while offset < size {
                let (_, piece) = engine.read_file(&user, &id, offset).await?;
                offset += piece.len() as u64;
                yield piece;
            }
        }
    }

    /// For a value that a key sends to a task: the task takes each file that it names. It is refused if one is neither
    /// the task's already nor the key's to give.
    pub async fn give_files(&self, task: &TaskRow, value: &Json, giver: Giver<'_>) -> Result<(), Error> {
        self.give(references(value).await?, giver, &Holder::task(task), false).await
    }

    pub async fn give_files_in_memory(&self, place: &MemoryOwner, value: &Json, giver: Giver<'_>) -> Result<(), Error> {
        let Some(first) = references(value).await?.into_iter().next() else { return Ok(()) };
        let MemoryOwner::Task(id) = place else {
            return Err(Code::InvalidArgument.error(format!(
                "the value names {first}, and a file belongs to a task; have a task write this knowledge"
            )));
        };
        self.give_files(&self.task(id, None).await?, value, giver).await
    }

    /// As `give_files`, ahead of the submission that is to create the task.
    pub(super) async fn offer_files(&self, id: &TaskId, value: &Json, owner: Giver<'_>) -> Result<(), Error> {
        let mut ids = references(value).await?;
        if ids.is_empty() {
            return Ok(());
        }
        let to = Holder { chain: id.clone(), owner: owner.name.clone() };
        let is_new = match self.store.task(id).await {
            Ok(row) => row.is_none(),
            // The submission is refused for its id.
            Err(error) if error.code == Code::Pruned => return Ok(()),
            Err(error) => return Err(error),
        };
        if !is_new {
            // The request joins that task or is refused, so the task gains nothing. Uploads that it holds are spent.
            for id in ids.clone() {
                if self.store.held_file(&to, &id).await?.is_none() {
                    ids.swap_remove(&id);
                }
            }
        }
        self.give(ids, owner, &to, is_new).await
    }

    async fn give(&self, ids: IndexSet<FileId>, giver: Giver<'_>, to: &Holder, is_new: bool) -> Result<(), Error> {
        let Giver { name: giver, is_admin } = giver;
        let user = FileUser::Key { name: giver.clone(), reaches_all: is_admin };
        for ids in Vec::from_iter(ids).chunks(FILES_PER_COMMIT) {
            let mut files = Vec::new();
            for id in ids {
                files.push(match self.store.held_file(to, id).await? {
                    Some(row) => row,
                    None => self.file_row(&user, id).await.map_err(|error| match error.code {
                        Code::NotFound => Code::InvalidInput.error(error.message),
                        _ => error,
                    })?,
                });
            }
            self.change_files(FileChange::Give(Gift { giver: giver.clone(), to: to.clone(), is_new, files }), 0)
                .await?;
        }
        Ok(())
    }

    /// Adds a hop for each of the task's files that the others name.
    pub(super) async fn trace_files(&self, task: &TaskRow, hops: &mut Vec<Hop>) -> Result<(), Error> {
        let named: IndexSet<FileId> = hops.iter().flat_map(|hop| &hop.files).cloned().collect();
        let (holder, mut shown) = (Holder::task(task), HashSet::new());
        for id in named.into_iter().take(MAX_FILES_IN_TRACE) {
            let Some(FileRow { file, .. }) = self.store.held_file(&holder, &id).await? else { continue };
            let File { label, size, sha256, author, .. } = file;
            let excerpt = format!("{}, {}, {size} bytes, SHA-256 {sha256}", label.name, label.media_type);
            hops.push(Hop { uri: format!("file:{id}"), excerpt, author, ..Hop::default() });
            shown.insert(id);
        }
        for hop in hops {
            hop.sources.extend(hop.files.iter().filter(|id| shown.contains(*id)).map(|id| format!("file:{id}")));
        }
        Ok(())
    }
}
