//! Who may call what. Whatever is not listed here, nobody may.

use crate::store::Role::{self, Approver, Client, Viewer, Worker};

pub enum Rule {
    /// Needs no key.
    Open,
    AnyKey,
    /// Admins, and these roles.
    Roles(&'static [Role]),
    /// Admins, clients, and attempts' own keys.
    Spenders,
}

pub fn rule(path: &str) -> Option<Rule> {
    const READERS: Rule = Rule::Roles(&[Client, Approver, Viewer]);
    Some(match path.strip_prefix("/ripieno.v1.").unwrap_or(path) {
        "/healthz" | "/readyz" | "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch" => Rule::Open,
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Rule::AnyKey,
        "AgentService/Connect" => Rule::Roles(&[Worker]),
        "AgentService/ListAgents" | "EventService/WatchEvents" => READERS,
        "TaskService/SubmitTask" | "TaskService/RunTask" | "TaskService/CancelTask" => Rule::Roles(&[Client]),
        "TaskService/GetTask" | "TaskService/ListTasks" | "TaskService/ListSteps" | "TaskService/GetPayload" => READERS,
        "PlanService/GetPlan" | "PlanService/ListPlans" | "PlanService/CheckPlan" => READERS,
        "BudgetService/ListBudgets" | "AuditService/ExportAudit" | "AuditService/VerifyAudit" => Rule::Roles(&[Viewer]),
        "PlanService/PutPlan"
        | "BudgetService/SetBudget"
        | "KeyService/CreateKey"
        | "KeyService/ListKeys"
        | "KeyService/RevokeKey" => Rule::Roles(&[]),
        "ModelService/Chat" | "ModelService/StreamChat" => Rule::Spenders,
        "/v1/chat/completions"
        | "/v1/responses"
        | "/v1/embeddings"
        | "/v1/messages"
        | "/v1/models"
        | "/v1/v1/messages"
        | "/v1/v1/models" => Rule::Spenders,
        _ => return None,
    })
}

impl Rule {
    /// `None` is an attempt's key.
    pub fn allows(&self, role: Option<Role>) -> bool {
        match (self, role) {
            (Rule::Open | Rule::AnyKey, Some(_)) | (_, Some(Role::Admin)) | (Rule::Spenders, None | Some(Client)) => {
                true
            }
            (Rule::Roles(roles), Some(role)) => roles.contains(&role),
            _ => false,
        }
    }
}
