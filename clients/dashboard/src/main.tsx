/** The frame around every page. */

import { render } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";

import { useQuery } from "./api/query.js";
import { api, key, locked, offline, signOut } from "./api/session.js";
import { AgentsPage } from "./pages/agents.js";
import { BudgetsPage } from "./pages/budgets.js";
import { InboxPage } from "./pages/inbox.js";
import { QualityPage } from "./pages/quality.js";
import { SignInPage } from "./pages/sign-in.js";
import { TasksPage } from "./pages/tasks.js";
import { EditorPage } from "./plans/editor.js";
import { PlansPage } from "./plans/list.js";
import { link, type Route, route } from "./route.js";
import { TaskPage } from "./task/page.js";
import { answered } from "./ui/approval.js";
import { Shortcuts } from "./ui/keyboard.js";
import { Empty } from "./ui/parts.js";

const PAGES = { tasks: "Tasks", inbox: "Inbox", plans: "Plans", agents: "Agents", budgets: "Budgets", quality: "Quality" };
const THEME = "ripieno.theme";
const MOST_COUNTED = 99;

function Content({ page, id, query }: Route) {
  const [error] = useErrorBoundary() as [unknown, unknown];
  if (error instanceof Error) {
    return <Empty title="This page could not be drawn">{error.message}</Empty>;
  }
  switch (page) {
    case "tasks":
      return id ? <TaskPage taskId={id} /> : <TasksPage />;
    case "inbox":
      return <InboxPage />;
    case "plans":
      return id || query.has("new") ? <EditorPage name={id} /> : <PlansPage />;
    case "agents":
      return <AgentsPage />;
    case "budgets":
      return <BudgetsPage />;
    case "quality":
      return <QualityPage />;
    default:
      return (
        <Empty title="There is no such page">
          <a href={link("tasks")}>See the tasks</a>
        </Empty>
      );
  }
}

function InboxCount() {
  const query = useQuery((options) => api.tasks.listApprovals({ pageSize: MOST_COUNTED }, options), [], 3000);
  useEffect(query.refresh, [answered.use()]);
  const waiting = query.data?.approvals.length;
  return waiting ? <span class="count">{query.data?.nextPageToken ? `${waiting}+` : waiting}</span> : null;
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
    <button class="quiet" onClick={flip} aria-label="Light or dark" title="Light or dark">
      <svg class="icon theme" viewBox="0 0 16 16">
        <circle cx="8" cy="8" r="6" />
        <path d="M8 2a6 6 0 0 1 0 12z" />
      </svg>
    </button>
  );
}

function App() {
  const [at, isLocked, isOffline, secret] = [route.use(), locked.use(), offline.use(), key.use()];
  return (
    <>
      <header class="bar">
        <a class="brand" href={link("tasks")}>
          <img src="icon.svg" alt="" width={20} height={20} />
          ripieno
        </a>
        <nav aria-label="Pages">
          {!isLocked &&
            Object.entries(PAGES).map(([page, title], index) => (
              <a key={page} href={link(page)} aria-current={page === at.page} data-key={index + 1}>
                {title}
                {page === "inbox" && <InboxCount />}
              </a>
            ))}
        </nav>
        <p class={isOffline ? "notice" : ""} role="status">
          {isOffline && !isLocked && "Connection lost. Reconnecting…"}
        </p>
        <Shortcuts />
        <ThemeSwitch />
        {secret && !isLocked && (
          <button class="quiet" onClick={signOut}>
            Sign out
          </button>
        )}
      </header>
      <main>{isLocked ? <SignInPage /> : <Content key={`${at.page}/${at.id}`} {...at} />}</main>
    </>
  );
}

render(<App />, document.getElementById("app") ?? document.body);
