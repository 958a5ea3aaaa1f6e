//! `ripieno chat`: a conversation on the terminal. The doc comments are the help.

use std::{
    io::{self, IsTerminal, Write},
    path::Path,
    time::Duration,
};

use clap::Args;
use console::{Term, measure_text_width};
use ripieno_core::Json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{
    client::{Client, is_passing, rpc},
    exit::Stop,
    run::{new_id, plan_source, with_server},
    show::{self, Printer, plain, plain_lines},
    signals::stop_signal,
};
use crate::proto::{
    conversation_service_client::ConversationServiceClient,
    reply_service_client::ReplyServiceClient,
    submit_task_request::{Argument, Source},
    task_service_client::TaskServiceClient,
    watch_reply_response::Event as Change,
    *,
};

/// How long a node may send nothing, not even a heartbeat, before it counts as frozen.
const SILENCE: Duration = Duration::from_secs(7);

#[derive(Args)]
pub struct Chat {
    /// A file, or the name of a stored plan
    plan: String,
    /// The conversation to go on with [default: a new one]
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Whose budget its turns count against
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

/// The reply so far, on a terminal. A pipe cannot take text back, so it gets only what is final.
struct Screen {
    terminal: Option<Term>,
    shown: String,
}

impl Screen {
    fn add(&mut self, delta: &str) -> io::Result<()> {
        let Some(terminal) = &mut self.terminal else { return Ok(()) };
        let text: Vec<String> = delta.split('\n').map(plain_lines).collect();
        let text = text.join("\n");
        self.shown.push_str(&text);
        terminal.write_all(text.as_bytes())?;
        terminal.flush()
    }

    fn take_back(&mut self) -> io::Result<()> {
        let Some(terminal) = self.terminal.as_ref().filter(|_| !self.shown.is_empty()) else { return Ok(()) };
        let (height, width) = terminal.size();
        let rows_of = |line: &str| measure_text_width(line).div_ceil(usize::from(width.max(1))).max(1);
        let rows: usize = std::mem::take(&mut self.shown).split('\n').map(rows_of).sum();
        if rows > usize::from(height) {
            return terminal.write_line("\n[the text above was taken back]");
        }
        terminal.clear_line()?;
        terminal.clear_last_lines(rows - 1)
    }

    /// It goes above the reply, which can then still be taken back.
    fn notice(&mut self, notice: &str) -> io::Result<()> {
        let text = self.shown.clone();
        self.take_back()?;
        eprintln!("[{notice}]");
        self.add(&text)
    }

    /// Returns whether there was any text.
    fn end_line(&mut self) -> io::Result<bool> {
        let had_text = !std::mem::take(&mut self.shown).is_empty();
        self.terminal.iter().filter(|_| had_text).try_for_each(|terminal| terminal.write_line(""))?;
        Ok(had_text)
    }
}

/// Why the turn cannot go on, if it cannot.
async fn obstacles(client: &Client, task_id: &str) -> Vec<String> {
    let request = GetTaskRequest { task_id: task_id.into(), ..Default::default() };
    let task = rpc!(client, TaskServiceClient.get_task(request)).await.ok().and_then(|response| response.task);
    task.filter(|task| task.status() == TaskStatus::Waiting).map(|task| task.waiting_for).unwrap_or_default()
}

/// Shows a turn until it asks a question or ends. Returns why it failed, if it did.
async fn follow(client: &Client, task_id: &str, out: Printer) -> Result<Option<String>, Stop> {
    let terminal = (io::stdout().is_terminal() && !out.json).then(Term::stdout);
    let (mut screen, mut has_told, mut reasons) = (Screen { terminal, shown: String::new() }, false, Vec::new());
    loop {
        let request = WatchReplyRequest { task_id: task_id.into() };
        let mut stream = rpc!(client, ReplyServiceClient.watch_reply(request)).await?;
        screen.take_back()?;
        loop {
            let response = match tokio::time::timeout(SILENCE, stream.message()).await {
                Ok(Ok(Some(response))) => response,
                Ok(Err(status)) if !is_passing(&status) => return Err(status.into()),
                _ => break,
            };
            match &response.event {
                Some(Change::Delta(text)) => screen.add(text)?,
                Some(Change::Reset(_)) => screen.take_back()?,
                Some(Change::Waiting(waiting)) if !waiting.question_id.is_empty() => {
                    screen.end_line()?;
                    out.either(&response, || plain_lines(&waiting.question))?;
                    return Ok(None);
                }
                Some(Change::Waiting(waiting)) if waiting.awaits_approval && !has_told => {
                    screen.notice(&format!(
                        "this waits for an approver, who sees it with `ripieno task approvals {task_id}`"
                    ))?;
                    has_told = true;
                }
                // A heartbeat.
                None if !has_told => {
                    let earlier = std::mem::replace(&mut reasons, obstacles(client, task_id).await);
                    for reason in reasons.iter().filter(|reason| !earlier.contains(reason)) {
                        screen.notice(&format!("waiting: {}", plain(reason)))?;
                    }
                }
                Some(Change::Done(done)) => {
                    if !screen.end_line()? && (out.json || done.error.is_none()) {
                        out.either(&response, || plain_lines(&done.text))?;
                    }
                    return Ok(done.error.as_ref().map(show::error));
                }
                _ => {}
            }
        }
        client.move_on();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn talk(client: &Client, source: Source, conversation: &str, user: String, out: Printer) -> Result<(), Stop> {
    let is_typed = io::stdin().is_terminal();
    if is_typed {
        // The first message would answer a question that was left open, so the person has to see that.
        let latest = ListTurnsRequest { conversation: conversation.into(), page_size: 1, ..Default::default() };
        let latest = rpc!(client, ConversationServiceClient.list_turns(latest)).await?.turns.pop();
        if let Some(turn) = latest.filter(|turn| !turn.question.is_empty()) {
            follow(client, &turn.task_id, out).await?;
        }
    }
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        if is_typed {
            eprint!("> ");
        }
        let Some(line) = lines.next_line().await? else { return Ok(()) };
        if line.trim().is_empty() {
            continue;
        }
        let request = SubmitTaskRequest {
            task_id: new_id(),
            source: Some(source.clone()),
            argument: Some(Argument::InputJson(Json::of(line.trim()).text().into())),
            conversation: conversation.into(),
            user: user.clone(),
            ..Default::default()
        };
        let failure = match rpc!(client, TaskServiceClient.submit_task(request)).await {
            Ok(response) => follow(client, &response.task.unwrap_or_default().task_id, out).await?,
            // A person can put it another way, or wait for the turn before.
            Err(status) if is_typed && matches!(status.code(), tonic::Code::InvalidArgument | tonic::Code::Aborted) => {
                Some(status.message().into())
            }
            Err(status) => return Err(status.into()),
        };
        match failure {
            Some(why) if is_typed => eprintln!("[no reply: {}]", plain_lines(&why)),
            // A script's later lines take this reply for granted.
            Some(why) => return Err(Stop::Failed(why)),
            None => {}
        }
    }
}

pub async fn chat(args: Chat, server: Option<&str>, out: Printer) -> Result<(), Stop> {
    let source = plan_source(Path::new(""), &args.plan)?;
    let (conversation, user) = (args.conversation.unwrap_or_else(new_id), args.user.unwrap_or_default());
    with_server(server, "the chat", async |client| {
        let interrupted = stop_signal()?;
        eprintln!("conversation: {}", plain(&conversation));
        tokio::select! {
            result = talk(client, source, &conversation, user, out) => result,
            () = interrupted => Err(Stop::Interrupted(format!("`--conversation {conversation}` goes on with it"))),
        }
    })
    .await
}
