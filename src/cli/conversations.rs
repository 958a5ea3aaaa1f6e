//! `ripieno conversation`. The doc comments are the help.

use std::time::Duration;

use clap::Subcommand;
use ripieno_core::{parse_duration, shorten};

use super::{
    client::{Client, pages, rpc},
    exit::Stop,
    show::{self, Printer, word},
};
use crate::proto::{conversation_service_client::ConversationServiceClient, *};

#[derive(Subcommand)]
pub enum Conversations {
    /// List conversations, the one with the latest message first
    List {
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Print a conversation's latest turns, in order
    Show {
        id: String,
        /// The key that it belongs to, if several have one with this id
        #[arg(long, value_name = "KEY")]
        owner: Option<String>,
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Print a secret with which a browser can talk to one plan in one conversation
    Token {
        id: String,
        /// A stored plan
        #[arg(long, value_name = "NAME")]
        plan: String,
        /// Whose budget its turns count against
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// [default: 1h]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires_in: Option<Duration>,
    },
}

/// A string without its quotes, and any other value as it is.
fn words(json: &str) -> String {
    shorten(&serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()), 500).into()
}

fn reply(turn: &Turn) -> String {
    match &turn.error {
        Some(error) => show::error(error),
        None if !turn.question.is_empty() => format!("asks: {}", shorten(&turn.question, 500)),
        None if turn.awaits_approval => "waits for an approval".into(),
        None => words(&turn.output_json),
    }
}

pub async fn conversation(client: &Client, command: Conversations, out: Printer) -> Result<(), Stop> {
    match command {
        Conversations::List { limit } => {
            let request = ListConversationsRequest::default();
            let all = pages!(client, ConversationServiceClient.list_conversations(request).conversations, limit);
            out.table(&all, ["CONVERSATION", "OWNER", "PLAN", "TURNS", "LATEST", "EXPIRES"], |it| {
                [
                    it.conversation.clone(),
                    it.owner.clone(),
                    it.plan_name.clone(),
                    it.turns.to_string(),
                    show::time(it.update_time),
                    show::time(it.expire_time),
                ]
            })
        }
        Conversations::Show { id: conversation, owner, limit } => {
            let request = GetConversationRequest { conversation, owner: owner.unwrap_or_default() };
            let found = rpc!(client, ConversationServiceClient.get_conversation(request)).await?;
            let ConversationInfo { conversation, owner, .. } = found.conversation.unwrap_or_default();
            let request = ListTurnsRequest { conversation, owner, ..Default::default() };
            let mut turns: Vec<Turn> = pages!(client, ConversationServiceClient.list_turns(request).turns, limit);
            turns.reverse();
            out.table(&turns, ["TASK", "STATUS", "CREATED", "MESSAGE", "REPLY"], |turn| {
                [
                    turn.task_id.clone(),
                    word(turn.status().as_str_name()),
                    show::time(turn.create_time),
                    words(&turn.input_json),
                    reply(turn),
                ]
            })
        }
        Conversations::Token { id, plan, user, expires_in } => {
            let request = CreateConversationTokenRequest {
                conversation: id,
                plan_name: plan,
                user: user.unwrap_or_default(),
                expires_in: expires_in.and_then(|lifetime| lifetime.try_into().ok()),
            };
            let created = rpc!(client, ConversationServiceClient.create_conversation_token(request)).await?;
            out.either(&created, || created.token.clone())
        }
    }
}
