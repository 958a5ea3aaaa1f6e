use tonic::{Request, Response};

use super::{Reply, open};
use crate::{
    api::{
        Api,
        convert::{self, Paging},
    },
    proto::{key_service_server::KeyService, *},
    store,
    types::{Code, check_name},
};

#[tonic::async_trait]
impl KeyService for Api {
    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Reply<CreateKeyResponse> {
        let (caller, request) = open(request)?;
        let role = match request.role() {
            Role::Unspecified => return Err(Code::InvalidArgument.because("a key needs a role").into()),
            Role::Admin => store::Role::Admin,
            Role::Client => store::Role::Client,
            Role::Worker => store::Role::Worker,
            Role::Approver => store::Role::Approver,
            Role::Viewer => store::Role::Viewer,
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
