use ripieno_core::{Code, Error, Layer, TaskId, check_key, check_name};
use ripieno_machine::{
    rows::Role,
    task::{Change, Journaled},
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
    runtime::{Author, MemoryOwner},
};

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
        let (caller, PutMemoryRequest { place, key, value_json, if_version, request_id, journal_place, update }) =
            open(request)?;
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
            request,
            journaled: Some(Journaled { place: convert::place(journal_place)?, is_update: update }),
        };
        if let (Author::Key(_, place), Some(value)) = (&author, &change.value) {
            self.engine.give_files_in_memory(place, value, caller.giver()).await?;
        }
        Ok(Response::new(PutMemoryResponse { version: self.engine.put_memory(author, change).await? }))
    }

    async fn list_memory(&self, request: Request<ListMemoryRequest>) -> Reply<ListMemoryResponse> {
        let (caller, request) = open(request)?;
        let paging = Paging::new(request.page_size, &request.page_token)?;
        let key = (!request.key.is_empty()).then(|| check_key(&request.key)).transpose()?;
        let (layer, Author::Key(_, place)) = self.locate(&caller, request.place).await? else {
            return Err(Code::PermissionDenied.error("an attempt's key may not list memory").into());
        };
        let (rows, previews) =
            self.engine.list_memory((&place, layer), key.as_ref(), &paging.after, paging.limit()).await?;
        self.engine.require_reader(&place, caller.confinement()).await?;
        let (entries, next_page_token) = paging.cut(rows.iter().map(|row| {
            let token = if key.is_some() { row.memo.version.to_string() } else { row.memo.key.to_string() };
            (token, Encoder(&row.chain, &previews).memory(&row.memo, &row.step, Some(row.time)))
        }));
        Ok(Response::new(ListMemoryResponse { entries, next_page_token }))
    }
}
