import { Chat } from "../../clients/typescript/src/chat.ts";

const NOTICES = {
  approval: "A colleague has to approve this. · 正在等待同事审批。",
  budget_exhausted: "That is all for today. Please come back tomorrow. · 今天的额度已用完，请明天再来。",
  forgotten: "Your messages have been erased. · 您的记录已删除。",
  failed: "Something went wrong. Please reload the page. · 出错了，请刷新页面。",
};

const log = document.querySelector("#log");
const input = document.querySelector("input");
/** Each turn's reply on the page, by task id. */
const replies = new Map();
let sending = Promise.resolve();
let following = Promise.resolve();
let isForgotten = false;

async function askSite(path) {
  const response = await fetch(path, { method: "POST", headers: { authorization: `Bearer ${location.hash.slice(1)}` } });
  if (!response.ok) throw new Error(`${path} answered ${response.status}`);
  return response.json();
}

/** Only ever sets text, so that nothing a customer or a model writes becomes markup. */
function line(className, textContent) {
  const added = log.appendChild(Object.assign(document.createElement("p"), { className, textContent }));
  log.scrollTop = log.scrollHeight;
  return added;
}

function fail(error) {
  // Forgetting ends the token, and so each reply that was still being followed.
  if (isForgotten) return;
  console.error(error);
  line("notice", NOTICES.failed);
}

function show(reply, { text, awaitsApproval, error }) {
  const notice = error ? (NOTICES[error.code] ?? NOTICES.failed) : awaitsApproval && NOTICES.approval;
  Object.assign(reply, { className: notice ? "notice" : "shop", textContent: notice || text || "…" });
  log.scrollTop = log.scrollHeight;
}

/** One at a time, as a browser allows few connections to a server and turns run in order anyway. */
function follow(chat, taskId, reply) {
  replies.set(taskId, reply);
  following = following
    .then(async () => {
      let asked = "";
      for await (const state of chat.follow(taskId)) {
        if (state.question && state.question !== asked) reply.before(line("shop", state.question));
        asked = state.question;
        show(reply, state);
      }
    })
    .catch(fail);
}

function send(chat, text) {
  line("customer", text);
  const reply = line("shop", "…");
  sending = sending
    .then(async () => {
      const { taskId } = await chat.send(text);
      // An answer to a question belongs to the turn that asked, whose reply then comes after it.
      if (replies.has(taskId)) reply.replaceWith(replies.get(taskId));
      else follow(chat, taskId, reply);
    })
    .catch((error) => show(reply, { error }));
}

function enable(isEnabled) {
  for (const control of document.querySelectorAll("input, button")) control.disabled = !isEnabled;
}

/** It also signs the customer out, as a new token would store their id again. */
async function forget() {
  await askSite("/forget");
  isForgotten = true;
  history.replaceState(null, "", "/");
  enable(false);
  log.replaceChildren();
  line("notice", NOTICES.forgotten);
}

async function start() {
  const chat = new Chat(await askSite("/token"));
  for (const turn of await chat.history()) {
    line("customer", turn.message);
    const reply = line("shop", "…");
    if (turn.reply.done) show(reply, turn.reply);
    else follow(chat, turn.taskId, reply);
  }
  document.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    send(chat, input.value);
    input.value = "";
  };
  document.querySelector("#forget").onclick = () => forget().catch(fail);
  enable(true);
  input.focus();
}

addEventListener("hashchange", () => location.reload());
start().catch(fail);
