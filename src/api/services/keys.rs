use ripieno_core::{Code, check_name};
use ripieno_machine::rows;
use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{
        Api,
        convert::{self, Paging},
        rules,
    },
    proto::{key_service_server::KeyService, *},
};

serve! {
    KeyService:
    fn get_caller(GetCallerRequest) -> GetCallerResponse;
    fn create_key(CreateKeyRequest) -> CreateKeyResponse;
    fn list_keys(ListKeysRequest) -> ListKeysResponse;
    fn revoke_key(RevokeKeyRequest) -> RevokeKeyResponse;
}

impl Api {
    async fn get_caller(&self, request: Request<GetCallerRequest>) -> Reply<GetCallerResponse> {
        let (caller, _) = open(request)?;
        Ok(Response::new(GetCallerResponse {
            name: caller.name.to_string(),
            role: caller.role().map_or(Role::Unspecified, Role::from).into(),
            methods: rules::allowed_methods(caller.role()),
        }))
    }

    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Reply<CreateKeyResponse> {
        let (caller, request) = open(request)?;
        let role = match request.role() {
            Role::Unspecified => return Err(Code::InvalidArgument.error("a key needs a role").into()),
            Role::Admin => rows::Role::Admin,
            Role::Client => rows::Role::Client,
            Role::Worker => rows::Role::Worker,
            Role::Approver => rows::Role::Approver,
            Role::Viewer => rows::Role::Viewer,
        };
        let lifetime = convert::duration("expires_in", request.expires_in)?;
        let (key, secret) = self.auth.create_key(&request.name, role, &request.agents, lifetime, caller.name).await?;
        Ok(Response::new(CreateKeyResponse { key: Some(key.into()), secret }))
    }

    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Reply<ListKeysResponse> {
        let paging = Paging::new(request.get_ref().page_size, &request.get_ref().page_token)?;
        let rows = self.engine.store.list_keys(&paging.after, paging.limit()).await?;
        let (keys, next_page_token) = paging.cut(rows.into_iter().map(|row| (row.name.to_string(), row.into())));
        Ok(Response::new(ListKeysResponse { keys, next_page_token }))
    }

    async fn revoke_key(&self, request: Request<RevokeKeyRequest>) -> Reply<RevokeKeyResponse> {
        let (caller, request) = open(request)?;
        let key = self.auth.revoke_key(check_name("key name", &request.name, &['-'])?, caller.name).await?;
        Ok(Response::new(RevokeKeyResponse { key: Some(key.into()) }))
    }
}
