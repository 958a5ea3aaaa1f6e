//! Puts a followed task's questions to whoever is at the terminal, one at a time. Anyone else may answer meanwhile.

use std::{
    cell::RefCell,
    future,
    io::{self, IsTerminal},
};

use ripieno_core::Json;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines, Stdin},
    sync::watch,
};

use super::{
    client::{Client, rpc},
    exit::Stop,
    progress::Progress,
    show::{self, plain, plain_lines},
};
use crate::proto::{task_service_client::TaskServiceClient, *};

type Keyboard = Lines<BufReader<Stdin>>;

#[derive(Default)]
pub struct ApprovalPrompt {
    /// Oldest first.
    open: watch::Sender<Vec<Approval>>,
}

enum Choice {
    Decide(DecideApprovalRequest),
    Answer(AnswerQuestionRequest),
    Retry,
}

impl ApprovalPrompt {
    pub fn follow(&self, events: &[Event]) {
        for event in events {
            match (event.r#type.as_str(), &event.approval) {
                ("approval.requested" | "question.asked", Some(approval)) => {
                    self.open.send_modify(|open| open.push(approval.clone()))
                }
                ("approval.granted" | "approval.rejected" | "question.answered", _) => self.close(&event.step),
                (kind, _) if kind.ends_with(".cancelled") || matches!(kind, "step.failed" | "part.failed") => {
                    self.close(&event.step)
                }
                _ => {}
            }
        }
    }

    fn close(&self, step: &str) {
        self.open.send_modify(|open| open.retain(|approval| approval.step != step));
    }

    /// Returns only with an error. Without a terminal, or once that is closed, it leaves the questions to others.
    pub async fn attend(&self, client: &Client, progress: &RefCell<Progress>) -> Result<(), Stop> {
        let (mut open, mut keyboard) = (self.open.subscribe(), BufReader::new(tokio::io::stdin()).lines());
        let mut is_attended = io::stdin().is_terminal() && io::stderr().is_terminal();
        while is_attended
            && let Some(approval) = open.wait_for(|open| !open.is_empty()).await.ok().map(|open| open[0].clone())
        {
            progress.borrow_mut().pause(true);
            let mut closing = self.open.subscribe();
            let choice = tokio::select! {
                choice = ask(client, &approval, &mut keyboard) => Some(choice?),
                _ = closing.wait_for(|open| !open.contains(&approval)) => None,
            };
            match choice {
                None => eprintln!("\nthis no longer waits for you"),
                Some(None) => is_attended = false,
                Some(Some(choice)) => match send(client, &approval, choice).await {
                    Ok(()) => self.open.send_modify(|open| open.retain(|other| *other != approval)),
                    Err(refusal) => {
                        eprintln!("{}", plain_lines(refusal.message()));
                        is_attended = refusal.code() != tonic::Code::PermissionDenied;
                    }
                },
            }
            progress.borrow_mut().pause(false);
        }
        future::pending().await
    }
}

async fn send(client: &Client, approval: &Approval, choice: Choice) -> Result<(), tonic::Status> {
    let task_id = approval.task_id.clone();
    match choice {
        Choice::Decide(request) => rpc!(client, TaskServiceClient.decide_approval(request)).await.map(drop),
        Choice::Answer(request) => rpc!(client, TaskServiceClient.answer_question(request)).await.map(drop),
        Choice::Retry => {
            rpc!(client, TaskServiceClient.resume_task(ResumeTaskRequest { task_id, ..Default::default() }))
                .await
                .map(drop)
        }
    }
}

/// `None` at the end of the input.
async fn ask(client: &Client, approval: &Approval, keyboard: &mut Keyboard) -> Result<Option<Choice>, Stop> {
    let Approval { approval_id, task_id, step, question, content, unsupported, .. } = approval.clone();
    eprintln!("\n{}: {}", plain(&step), plain_lines(&question));
    if let Some(content) = content.filter(|content| content.json != "{}" || approval.kind() != ApprovalKind::Question) {
        // Whoever approves must see all of it.
        let whole = GetPayloadRequest { task_id: task_id.clone(), digest: content.digest };
        let json = Json::trusted(rpc!(client, TaskServiceClient.get_payload(whole)).await?.json);
        eprintln!("{}", plain_lines(json.as_str().unwrap_or(json.text())));
    }
    show::unsupported(&unsupported).iter().for_each(|warning| eprintln!("{warning}"));
    if approval.kind() == ApprovalKind::Question {
        let schema = approval.schema.as_ref().map(show::start);
        let is_text = |schema: &str| {
            Json::parse(schema.into()).is_ok_and(|it| it.get("type").and_then(Json::as_str) == Some("string"))
        };
        let schema = schema.filter(|schema| !is_text(schema));
        eprint!("answer{}: ", schema.map(|schema| format!(", as JSON for {}", plain(schema))).unwrap_or_default());
        let Some(line) = keyboard.next_line().await? else { return Ok(None) };
        let typed = schema.and_then(|_| Json::parse(line.clone()).ok()).unwrap_or_else(|| Json::of(line.trim()));
        let (value_json, request_id) = (typed.text().into(), String::new());
        return Ok(Some(Choice::Answer(AnswerQuestionRequest { task_id, step, value_json, approval_id, request_id })));
    }
    let may_retry = approval.kind() == ApprovalKind::Failure;
    let mut request = DecideApprovalRequest { task_id, step, approval_id, ..Default::default() };
    loop {
        eprint!("approve? [y]es, [n]o, [e]dit{}: ", if may_retry { ", [r]etry" } else { "" });
        let Some(line) = keyboard.next_line().await? else { return Ok(None) };
        let (word, comment) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        request.comment = comment.trim().into();
        match word.to_lowercase().as_str() {
            "y" | "yes" => request.approved = true,
            "n" | "no" => {}
            "r" | "retry" if may_retry => return Ok(Some(Choice::Retry)),
            "e" | "edit" => {
                eprint!("the value, as JSON on one line: ");
                let Some(line) = keyboard.next_line().await? else { return Ok(None) };
                match Json::parse(line.clone()) {
                    Ok(value) => (request.approved, request.value_json) = (true, value.text().into()),
                    Err(error) => {
                        eprintln!("that is not JSON: {}", ripieno_plan::JsonMistake::of(&line, &error).cause);
                        continue;
                    }
                }
            }
            _ => continue,
        }
        // "no problem" and "yes but not today" start with a word that they do not mean.
        if !request.comment.is_empty() && word.len() > 1 && !word.eq_ignore_ascii_case("edit") {
            eprintln!(
                "that could be read either way; to add a comment, put it after the one letter: y TEXT, or n TEXT"
            );
            request.approved = false;
            continue;
        }
        return Ok(Some(Choice::Decide(request)));
    }
}
