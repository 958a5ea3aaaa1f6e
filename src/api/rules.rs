//! Who may call what. Whatever is not listed here, nobody may.

use ripieno_core::{Code, Error};
use ripieno_machine::rows::Role::{self, Approver, Client, Viewer, Worker};

pub enum Rule {
    /// Needs no key.
    Open,
    /// Needs no key, as its path is a secret that the server has signed.
    SignedPath,
    AnyKey,
    /// Admins, and these roles.
    Roles(&'static [Role]),
    /// Those, and attempts' own keys.
    RolesAndAttempts(&'static [Role]),
    /// Only attempts' own keys.
    Attempts,
}

pub fn rule(path: &str) -> Option<Rule> {
    const READERS: Rule = Rule::Roles(&[Client, Approver, Viewer]);
    const SPENDERS: Rule = Rule::RolesAndAttempts(&[Client]);
    Some(match path.strip_prefix("/ripieno.v1.").unwrap_or(path) {
        "/healthz" | "/readyz" | "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch" => Rule::Open,
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
        | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Rule::AnyKey,
        "KeyService/GetCaller" => Rule::AnyKey,
        "PlanService/GetPlanSchema" => READERS,
        "AgentService/Connect" => Rule::Roles(&[Worker]),
        "AgentService/ListAgents" | "EventService/WatchEvents" => READERS,
        "TaskService/SubmitTask" | "TaskService/RunTask" | "TaskService/CancelTask" => Rule::Roles(&[Client]),
        "TaskService/GetTask" | "TaskService/ListTasks" | "TaskService/ListSteps" | "TaskService/GetPayload" => READERS,
        "TaskService/ListApprovals" | "ProvenanceService/TraceTask" => READERS,
        "ProvenanceService/ListClaims" | "ProvenanceService/GetReport" => READERS,
        "ProvenanceService/ForkTask" | "ProvenanceService/ReplayStep" => Rule::Roles(&[Client]),
        "TaskService/ListAttempts" | "TaskService/ListCalls" => READERS,
        "TaskService/SignalTask" | "TaskService/AnswerQuestion" => Rule::Roles(&[Client]),
        "/v1/tasks/{id}/signals/{name}" | "/v1/tasks/{id}/answer" => Rule::Roles(&[Client]),
        "/v1/signals/{token}" => Rule::SignedPath,
        "JournalService/GetResult"
        | "JournalService/RecordResult"
        | "JournalService/Wait"
        | "JournalService/AbandonWait"
        | "JournalService/GetRemainingBudget"
        | "JournalService/GetSignalUrl" => Rule::Attempts,
        "TaskService/DecideApproval" => Rule::Roles(&[Approver]),
        "TaskService/ResumeTask" => Rule::Roles(&[Client, Approver]),
        "ConversationService/SubmitTurn" | "ConversationService/CreateConversationToken" => Rule::Roles(&[Client]),
        "ConversationService/ListConversations" | "ConversationService/GetConversation" => READERS,
        "ConversationService/GetTurn" | "ConversationService/ListTurns" => READERS,
        "MessageService/SendMessage" | "ToolService/CallTool" => Rule::Attempts,
        "MemoryService/GetMemory" | "ToolService/ListTools" => Rule::RolesAndAttempts(&[Client, Approver, Viewer]),
        "MemoryService/ListMemory" | "MemoryService/SearchMemory" => {
            Rule::RolesAndAttempts(&[Client, Approver, Viewer])
        }
        "MemoryService/PutMemory" => Rule::RolesAndAttempts(&[Client]),
        "FileService/WriteFile" | "/v1/files" => Rule::RolesAndAttempts(&[Client, Approver]),
        "FileService/ReadFile" | "/v1/files/{id}" => Rule::RolesAndAttempts(&[Client, Approver, Viewer]),
        "PlanService/GetPlan" | "PlanService/ListPlans" | "PlanService/CheckPlan" => READERS,
        "PlanService/ListPlanVersions" => READERS,
        "PlanService/PromotePlan" | "PlanService/RollBackPlan" => Rule::Roles(&[]),
        "BudgetService/ListBudgets" | "AuditService/ExportAudit" | "AuditService/VerifyAudit" => Rule::Roles(&[Viewer]),
        "AuditService/CreateCheckpoint" => Rule::Roles(&[Viewer]),
        "AuditService/EraseTask" | "AuditService/PruneTasks" => Rule::Roles(&[]),
        "PlanService/PutPlan"
        | "BudgetService/SetBudget"
        | "KeyService/CreateKey"
        | "KeyService/ListKeys"
        | "KeyService/RevokeKey" => Rule::Roles(&[]),
        "TriggerService/ListTriggers" => Rule::Roles(&[Approver, Viewer]),
        "TriggerService/PauseTriggers" | "TriggerService/ResumeTriggers" => Rule::Roles(&[]),
        "TriggerService/Publish" | "/v1/topics/{topic}" => SPENDERS,
        "StatsService/GetStats" | "StatsService/AdvisePlan" => READERS,
        "StatsService/RateTask" => Rule::Roles(&[Client, Approver]),
        "ModelService/ListModels" => Rule::RolesAndAttempts(&[Client, Approver, Viewer]),
        "ModelService/Chat" | "ModelService/StreamChat" => SPENDERS,
        "/v1/chat/completions"
        | "/v1/responses"
        | "/v1/embeddings"
        | "/v1/messages"
        | "/v1/messages/count_tokens"
        | "/v1/responses/input_tokens"
        | "/v1/models"
        | "/v1/models/{model}"
        | "/v1/v1/messages"
        | "/v1/v1/messages/count_tokens"
        | "/v1/v1/models"
        | "/v1/v1/models/{model}" => SPENDERS,
        "/" | "/app.js" | "/style.css" | "/icon.svg" | "/licenses.txt" => Rule::Open,
        "/metrics" => Rule::Roles(&[Viewer]),
        "/v1/tasks" => Rule::Roles(&[Client]),
        "/v1/tasks/{id}" | "/v1/tasks/{id}/events" => READERS,
        "ReplyService/WatchReply" | "/v1/tasks/{id}/text" => READERS,
        "/v1/ag-ui/{plan}" | "/mcp" => Rule::Roles(&[Client]),
        "/a2a/{plan}/.well-known/agent-card.json" => Rule::Open,
        // Each of A2A's methods is then held to the rule of the call that it stands for.
        "/a2a/{plan}" | "/a2a/{plan}/" => READERS,
        _ if path.starts_with("/lf.a2a.v1.A2AService/") => READERS,
        _ => return None,
    })
}

/// All that a conversation's token may call. Each of these holds it to its own plan and conversation.
pub fn admits_tokens(path: &str) -> bool {
    matches!(
        path.strip_prefix("/ripieno.v1.").unwrap_or(path),
        "ConversationService/SubmitTurn"
            | "ConversationService/GetTurn"
            | "ConversationService/ListTurns"
            | "ReplyService/WatchReply"
            | "/v1/tasks"
            | "/v1/tasks/{id}"
            | "/v1/tasks/{id}/text"
            | "/v1/ag-ui/{plan}"
    )
}

pub fn require(path: &str, role: Option<Role>) -> Result<(), Error> {
    rule(path).unwrap_or(Rule::Roles(&[])).require(role)
}

/// The names of the package's RPCs that a role may call, sorted.
pub fn allowed_methods(role: Option<Role>) -> Vec<String> {
    let mut names = Vec::new();
    for service in crate::proto::POOL.services() {
        for method in service.methods() {
            if require(&["", service.full_name(), method.name()].join("/"), role).is_ok() {
                names.push(method.name().to_owned());
            }
        }
    }
    names.sort();
    names
}

impl Rule {
    /// `None` is an attempt's key.
    pub fn require(&self, role: Option<Role>) -> Result<(), Error> {
        let allows = match (self, role) {
            (Rule::Attempts, role) => role.is_none(),
            (Rule::Open | Rule::AnyKey, Some(_)) | (_, Some(Role::Admin)) | (Rule::RolesAndAttempts(_), None) => true,
            (Rule::Roles(roles) | Rule::RolesAndAttempts(roles), Some(role)) => roles.contains(&role),
            _ => false,
        };
        let who = || role.map_or("an attempt's key".into(), |role| format!("a key with the role {role}"));
        if allows { Ok(()) } else { Err(Code::PermissionDenied.error(format!("{} may not make this call", who()))) }
    }
}
