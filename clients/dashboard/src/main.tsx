/** The frame around every page. */

import { render } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { Role } from "ripieno";

import { useQuery } from "./api/query.js";
import { api, caller, key, locked, may, offline, signOut } from "./api/session.js";
import { ConversationPage } from "./conversations/chat.js";
import { ConversationsPage } from "./conversations/list.js";
import { InboxPage } from "./inbox/page.js";
import { decided } from "./inbox/waits.js";
import { AgentsPage } from "./pages/agents.js";
import { BudgetsPage } from "./pages/budgets.js";
import { QualityPage } from "./pages/quality.js";
import { SignInPage } from "./pages/sign-in.js";
import { TasksPage } from "./pages/tasks.js";
import { PlansPage } from "./plans/list.js";
import { PlanPage } from "./plans/page.js";
import { link, type Route, route } from "./route.js";
import { TaskPage } from "./task/page.js";
import { language, switchLanguage, t } from "./text/i18n.js";
import { Shortcuts } from "./ui/keyboard.js";
import { Empty, Loaded } from "./ui/parts.js";

const PAGES = {
  tasks: t("Tasks"),
  inbox: t("Inbox"),
  plans: t("Plans"),
  conversations: t("Conversations"),
  agents: t("Agents"),
  quality: t("Quality"),
  budgets: t("Budgets"),
};
const ROLES = {
  [Role.UNSPECIFIED]: "",
  [Role.ADMIN]: t("admin"),
  [Role.CLIENT]: t("client"),
  [Role.WORKER]: t("worker"),
  [Role.APPROVER]: t("approver"),
  [Role.VIEWER]: t("viewer"),
};
/** Each is named in itself, for a reader who cannot read the other. */
const OTHER_LANGUAGE = language === "en" ? { tag: "zh-CN", name: "中文" } : { tag: "en", name: "English" };
const THEME = "ripieno.theme";
const MOST_COUNTED = 99;

function Content({ page, id, query }: Route) {
  const [error] = useErrorBoundary() as [unknown, unknown];
  if (error instanceof Error) {
    return <Empty title={t("This page could not be drawn")}>{error.message}</Empty>;
  }
  switch (page) {
    case "tasks":
      return id ? <TaskPage taskId={id} /> : <TasksPage />;
    case "inbox":
      return <InboxPage />;
    case "plans":
      return id || query.has("new") ? <PlanPage name={id} /> : <PlansPage />;
    case "conversations":
      return id ? <ConversationPage name={id} /> : <ConversationsPage />;
    case "agents":
      return <AgentsPage />;
    case "budgets":
      return <BudgetsPage />;
    case "quality":
      return <QualityPage />;
    default:
      return (
        <Empty title={t("There is no such page")}>
          <a href={link("tasks")}>{t("See all tasks")}</a>
        </Empty>
      );
  }
}

/** No page is drawn before the server has said what the key may do. */
function Main({ at }: { at: Route }) {
  const query = useQuery(async (options) => {
    const answer = await api.keys.getCaller({}, options);
    caller.set(answer);
    return answer;
  }, []);
  // A plan gets its name when it is saved, and its editor stays.
  return (
    <Loaded query={query}>{() => <Content key={`${at.page}/${at.page === "plans" ? "" : at.id}`} {...at} />}</Loaded>
  );
}

function InboxCount() {
  const query = useQuery((options) => api.tasks.listApprovals({ pageSize: MOST_COUNTED }, options), [], 3000);
  useEffect(query.refresh, [decided.use()]);
  const waiting = query.data?.approvals.length;
  return <span class="count">{waiting ? `${waiting}${query.data?.nextPageToken ? "+" : ""}` : null}</span>;
}

function ThemeSwitch() {
  const [theme, setTheme] = useState(localStorage.getItem(THEME) ?? "");
  document.documentElement.style.colorScheme = theme;
  const flip = () => {
    // Back at the system's own, it follows the system again.
    const next = theme ? "" : matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
    localStorage.setItem(THEME, next);
    setTheme(next);
  };
  return (
    <button class="quiet" onClick={flip} aria-label={t("Light or dark")} title={t("Light or dark")}>
      <svg class="icon theme" viewBox="0 0 16 16">
        <circle cx="8" cy="8" r="6" />
        <path d="M8 2a6 6 0 0 1 0 12z" />
      </svg>
    </button>
  );
}

function App() {
  const [at, isLocked, isOffline, secret, known] = [route.use(), locked.use(), offline.use(), key.use(), caller.use()];
  const who = isLocked ? undefined : known;
  const pages = who ? Object.entries(PAGES).filter(([page]) => page !== "budgets" || may("ListBudgets")) : [];
  return (
    <>
      <header class="bar">
        <button class="skip" onClick={() => document.querySelector("main")?.focus()}>
          {t("Skip to the content")}
        </button>
        <a class="brand" href={link("tasks")}>
          <img src="icon.svg" alt="" width={20} height={20} />
          <span>{"ripieno"}</span>
        </a>
        <nav aria-label={t("Pages")}>
          {pages.map(([page, title], index) => (
            <a key={page} href={link(page)} aria-current={page === at.page} data-key={index + 1}>
              {title}
              {page === "inbox" && <InboxCount />}
            </a>
          ))}
        </nav>
        {secret && who && (
          <p class="caller line" title={who.name}>
            <b>{who.name}</b> <em>{ROLES[who.role]}</em>
          </p>
        )}
        <Shortcuts />
        <button class="quiet" lang={OTHER_LANGUAGE.tag} onClick={switchLanguage}>
          {OTHER_LANGUAGE.name}
        </button>
        <ThemeSwitch />
        {secret && !isLocked && (
          <button class="quiet" onClick={signOut}>
            {t("Sign out")}
          </button>
        )}
      </header>
      <main tabIndex={-1}>{isLocked ? <SignInPage /> : <Main key={secret} at={at} />}</main>
      <p class="toast" role="status">
        {isOffline && !isLocked && t("Connection lost. Reconnecting…")}
      </p>
    </>
  );
}

document.documentElement.lang = language;
render(<App />, document.getElementById("app") ?? document.body);
