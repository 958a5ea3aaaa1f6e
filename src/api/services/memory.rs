use ripieno_core::{Code, Error, Layer, TaskId, check_key, check_name};
use ripieno_machine::{
    rows::{MemoryRow, Role},
    task::{Change, Journaled, Match},
};
use tonic::{Request, Response};

use super::{Reply, acting, open};
use crate::{
    api::{
        Api,
        auth::Caller,
        convert::{self, Encoder, Paging},
    },
    proto::{memory_service_server::MemoryService, *},
    query::Previews,
    runtime::{Author, KeyRange, MemoryOwner, Search},
};

/// Each is an event, in one commit.
const MAX_ENTRIES_FOR_ATTEMPT: usize = 100;

impl Api {
    /// The layer that a request names, and who asks for it where.
    async fn locate(&self, caller: &Caller, place: Option<MemoryPlace>) -> Result<(Layer, Author), Error> {
        let place = place.unwrap_or_default();
        let layer = match place.layer() {
            MemoryLayer::Unspecified if !place.space.is_empty() => Layer::Knowledge,
            MemoryLayer::Unspecified | MemoryLayer::Working => Layer::Working,
            MemoryLayer::Project => Layer::Project,
            MemoryLayer::Knowledge => Layer::Knowledge,
            MemoryLayer::Conversation => Layer::Conversation,
            MemoryLayer::Private => Layer::Private,
        };
        let key = |place| Author::Key(caller.name.clone(), place);
        let author = match (acting(caller), &*place.task_id, &*place.space) {
            (Some(acting), "", "") => Author::Attempt(acting.attempt),
            (Some(_), ..) => {
                return Err(Code::PermissionDenied
                    .error("an attempt reaches its own task and its plan's space, and names neither"));
            }
            (None, "", space) if layer == Layer::Knowledge && !space.is_empty() => {
                key(MemoryOwner::Space(check_name("space name", space, &['-'])?))
            }
            (None, id, "") if layer != Layer::Knowledge && !id.is_empty() => {
                key(MemoryOwner::Task(self.engine.task(&TaskId::parse(id)?, caller.confinement()).await?.id))
            }
            _ => {
                return Err(
                    Code::InvalidArgument.error("name a task for working or project memory, or a space for knowledge")
                );
            }
        };
        Ok((layer, author))
    }
}

serve! {
    MemoryService:
    fn get_memory(GetMemoryRequest) -> GetMemoryResponse;
    fn put_memory(PutMemoryRequest) -> PutMemoryResponse;
    fn list_memory(ListMemoryRequest) -> ListMemoryResponse;
    fn search_memory(SearchMemoryRequest) -> SearchMemoryResponse;
}

impl Api {
    async fn get_memory(&self, request: Request<GetMemoryRequest>) -> Reply<GetMemoryResponse> {
        let (caller, request) = open(request)?;
        let key = check_key(&request.key)?;
        let journaled = Some(Journaled { place: convert::place(request.journal_place)?, is_update: request.update });
        let found = match self.locate(&caller, request.place).await? {
            (layer, Author::Attempt(attempt)) => self.engine.get_memory(attempt, layer, key, journaled).await?,
            (layer, Author::Key(_, place)) => {
                let found = self.engine.value(&place, layer, &key).await?;
                self.engine.require_reader(&place, caller.confinement()).await.map(|()| found)?
            }
        };
        self.budgets.reserve_reply(found.as_ref().map_or(0, |(value, _)| value.size())).await;
        let (value_json, version) = found.map(|(value, version)| (value.text().into(), version)).unwrap_or_default();
        Ok(Response::new(GetMemoryResponse { value_json, version }))
    }

    async fn put_memory(&self, request: Request<PutMemoryRequest>) -> Reply<PutMemoryResponse> {
        let (caller, request) = open(request)?;
        let PutMemoryRequest {
            place,
            key,
            value_json,
            if_version,
            request_id,
            journal_place,
            update,
            expire,
            if_changed,
        } = request;
        let (layer, author) = self.locate(&caller, place).await?;
        if matches!(author, Author::Key(_, MemoryOwner::Space(_))) && caller.role() != Some(Role::Admin) {
            return Err(Code::PermissionDenied.error("only an admin writes to a space directly").into());
        }
        let request =
            (!request_id.is_empty()).then(|| convert::request_id(&request_id)).transpose()?.unwrap_or_default();
        let change = Change {
            layer,
            key: check_key(&key)?,
            value: self.json("the value", value_json).await?,
            if_version,
            if_changed,
            expire: convert::duration("expire", expire)?,
            request,
            journaled: Some(Journaled { place: convert::place(journal_place)?, is_update: update }),
        };
        if let (Author::Key(_, place), Some(value)) = (&author, &change.value) {
            self.engine.give_files_in_memory(place, value, caller.giver()).await?;
        }
        let written = self.engine.put_memory(author, change).await?;
        Ok(Response::new(PutMemoryResponse { version: written.version, unchanged: !written.is_new }))
    }

    async fn list_memory(&self, request: Request<ListMemoryRequest>) -> Reply<ListMemoryResponse> {
        let (caller, request) = open(request)?;
        let mut paging = Paging::new(request.page_size, &request.page_token)?;
        let key = (!request.key.is_empty()).then(|| check_key(&request.key)).transpose()?;
        let prefix = (!request.prefix.is_empty()).then(|| check_key(&request.prefix)).transpose()?;
        if key.is_some() && prefix.is_some() {
            return Err(Code::InvalidArgument.error("give a key or a prefix, and not both").into());
        }
        let (layer, author) = self.locate(&caller, request.place).await?;
        if matches!(author, Author::Attempt(_)) {
            paging.size = paging.size.min(MAX_ENTRIES_FOR_ATTEMPT);
        }
        let range = KeyRange { prefix: &request.prefix, after: &paging.after, limit: paging.limit() };
        let (rows, previews) = match author {
            Author::Attempt(_) if key.is_some() => {
                return Err(Code::PermissionDenied.error("an attempt's key may not list the versions of a key").into());
            }
            Author::Attempt(attempt) => {
                let place = convert::place(request.journal_place)?;
                (self.engine.list_for_attempt(attempt, layer, range, place).await?, Previews::default())
            }
            Author::Key(_, place) => {
                let found = self.engine.list_memory((&place, layer), key.as_ref(), range).await?;
                self.engine.require_reader(&place, caller.confinement()).await.map(|()| found)?
            }
        };
        let (entries, next_page_token) = paging.cut(rows.iter().map(|row| {
            let token = if key.is_some() { row.memo.version.to_string() } else { row.memo.key.to_string() };
            (token, Encoder(&row.chain, &previews).memory(&row.memo, &row.step, Some(row.time)))
        }));
        Ok(Response::new(ListMemoryResponse { entries, next_page_token }))
    }

    async fn search_memory(&self, request: Request<SearchMemoryRequest>) -> Reply<SearchMemoryResponse> {
        let (caller, request) = open(request)?;
        let search = Search::new(request.query, request.limit.into())?;
        let mut place = request.place.unwrap_or_default();
        if place.layer() == MemoryLayer::Unspecified && place.task_id.is_empty() {
            place.set_layer(MemoryLayer::Knowledge);
        }
        let matches = match self.locate(&caller, Some(place)).await? {
            (layer, Author::Attempt(attempt)) => {
                let place = convert::place(request.journal_place)?;
                self.engine.search_for_attempt(attempt, layer, search, Some(place)).await?
            }
            (layer, Author::Key(_, place)) => {
                let found = self.engine.search(&place, layer, search).await?;
                self.engine.require_reader(&place, caller.confinement()).await.map(|()| found)?
            }
        };
        let hit = |found: Match| {
            let (text, Match { row: MemoryRow { memo, .. }, score }) = (found.text(), found);
            MemoryHit { key: memo.key.into(), version: memo.version, text, score }
        };
        Ok(Response::new(SearchMemoryResponse { hits: matches.into_iter().map(hit).collect() }))
    }
}
