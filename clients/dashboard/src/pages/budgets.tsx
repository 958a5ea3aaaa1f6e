import { useState } from "preact/hooks";
import { type Budget, Period } from "ripieno";

import { type CallOptions, useQuery } from "../api/query.js";
import { api, everything, may } from "../api/session.js";
import { type Answers, Dialog, Field, LimitFields, readLimit } from "../forms/dialog.js";
import { amount, EACH_UNIT, type Unit, UNITS } from "../text/format.js";
import { t } from "../text/i18n.js";
import { Meter } from "../ui/charts.js";
import { Empty, Loaded, Page, Section } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";
import { Spending } from "./spending.js";

const PERIODS = [
  { period: Period.HOUR, choice: t("an hour"), title: t("Spent this hour (UTC)") },
  { period: Period.DAY, choice: t("a day"), title: t("Spent today (UTC)") },
  { period: Period.MONTH, choice: t("a month"), title: t("Spent this month (UTC)") },
  { period: Period.UNSPECIFIED, choice: t("in all"), title: t("Spent in all") },
];
/** Where the server logs its warning. */
const NEARLY_SPENT = 0.8;
const PAGE = 50;

function isUsedUp({ limit, spent }: Budget, unit: Unit): boolean {
  return limit?.[unit] !== undefined && (spent?.[unit] ?? 0n) >= limit[unit];
}

function Usage({ budget, unit }: { budget: Budget; unit: Unit }) {
  const [spent, held, limit] = [budget.spent?.[unit] ?? 0n, budget.held?.[unit] ?? 0n, budget.limit?.[unit]];
  const share = (value: bigint) => (limit ? Number(value) / Number(limit) : 1);
  const shares: [string, number][] = [
    [isUsedUp(budget, unit) ? "failed" : share(spent) >= NEARLY_SPENT ? "waiting" : "series-0", share(spent)],
    ["idle", limit ? share(held) : 0],
  ];
  const notes = [
    limit !== undefined && t("{amount} left", { amount: amount(unit, budget.left?.[unit] ?? 0) }),
    held > 0 && t("{amount} held", { amount: amount(unit, held) }),
  ];
  return (
    <div class="usage">
      <span>
        {amount(unit, spent)}
        {limit !== undefined && <span class="faint"> / {amount(unit, limit)}</span>}
      </span>
      {limit !== undefined && <Meter shares={shares} />}
      <small>{notes.filter(Boolean).join(" · ")}</small>
    </div>
  );
}

function Scope({ budget }: { budget: Budget }) {
  return (
    <span class="line">
      <b>{budget.scope}</b>
      {budget.owner && <em>{budget.owner}</em>}
      {EACH_UNIT.some((unit) => isUsedUp(budget, unit)) && <em class="error">{t("used up")}</em>}
    </span>
  );
}

function ScopeFields() {
  const { data } = useQuery(async (options) => {
    const [{ agents }, { keys }] = await Promise.all([
      api.agents.listAgents({}, options),
      api.keys.listKeys({}, options),
    ]);
    return new Set([...agents.map(({ spec }) => spec?.name), ...keys.map(({ name }) => name)]);
  }, []);
  return (
    <div class="fields">
      <Field label={t("For")}>
        <select name="kind">
          <option value="agent">{t("Agent")}</option>
          <option value="key">{t("Key")}</option>
          <option value="user">{t("User (* for each)")}</option>
        </select>
      </Field>
      <Field label={t("Name")}>
        <input name="name" list="scopes" required autocomplete="off" />
        <datalist id="scopes">
          {[...(data ?? [])].map((name) => (
            <option value={name} />
          ))}
        </datalist>
      </Field>
    </div>
  );
}

/** As an option's default. `selected` would undo the person's choice at the next render. */
function preselect(isChosen: boolean) {
  return (option: HTMLOptionElement | null) => {
    if (option && option.defaultSelected !== isChosen) {
      option.defaultSelected = isChosen;
    }
  };
}

/** Without a budget, it asks whose. */
function BudgetDialog({ budget, close }: { budget?: Budget; close: () => void }) {
  const act = (answers: Answers, options: CallOptions) => {
    const scope = budget?.scope ?? `${answers("kind")}:${answers("name").trim()}`;
    const period = PERIODS.find((each) => String(each.period) === answers("period"))?.period;
    return api.budgets.setBudget({ scope, limit: readLimit(answers), period }, options);
  };
  const title = budget ? t("Budget of {scope}", { scope: budget.scope }) : t("Add a budget");
  return (
    <Dialog title={title} confirm={{ label: t("Save"), subject: `budget ${budget?.scope ?? ""}`, act }} close={close}>
      {!budget && <ScopeFields />}
      <LimitFields limit={budget?.limit} blank={t("no limit")} />
      <Field
        label={t("Period")}
        hint={t("What was spent still counts. With all three blank, the budget in the server’s config applies again.")}
      >
        <select name="period">
          {PERIODS.map(({ period, choice }) => (
            <option key={period} value={period} ref={preselect(period === (budget?.period ?? Period.DAY))}>
              {choice}
            </option>
          ))}
        </select>
      </Field>
    </Dialog>
  );
}

/** Those of one period, the top spender first. */
function Budgets({ title, budgets, edit }: { title: string; budgets: Budget[]; edit: (budget: Budget) => void }) {
  const [shown, setShown] = useState(PAGE);
  const spent = (budget: Budget, unit: Unit) => Number(budget.spent?.[unit] ?? 0);
  const rows = budgets.toSorted(
    (a, b) => spent(b, "nanoUsd") - spent(a, "nanoUsd") || spent(b, "tokens") - spent(a, "tokens"),
  );
  const button = (budget: Budget) => (
    <button
      class="quiet"
      aria-label={t("Set the budget of {scope}", { scope: budget.scope })}
      onClick={() => edit(budget)}
    >
      {t("Set")}
    </button>
  );
  const columns: Column<Budget>[] = [
    { title: t("Agent, key or user"), style: "wide", cell: (budget) => <Scope budget={budget} /> },
    ...EACH_UNIT.map((unit) => ({
      title: UNITS[unit],
      cell: (budget: Budget) => <Usage budget={budget} unit={unit} />,
    })),
    ...(may("SetBudget") ? [{ title: "", style: "number", cell: button }] : []),
  ];
  return rows.length === 0 ? null : (
    <Section title={title}>
      <Table rows={rows.slice(0, shown)} id={({ scope, owner }) => `${owner} ${scope}`} columns={columns} />
      {rows.length > shown && <button onClick={() => setShown(shown + 10 * PAGE)}>{t("Show more")}</button>}
    </Section>
  );
}

export function BudgetsPage() {
  const [editing, setEditing] = useState<{ budget?: Budget }>();
  const listing = useQuery((options) => everything((page) => api.budgets.listBudgets(page, options)), [], 3000);
  const close = () => {
    setEditing(undefined);
    listing.refresh();
  };
  return (
    <Page
      title={t("Budgets")}
      tools={may("SetBudget") && <button onClick={() => setEditing({})}>{t("Add a budget")}</button>}
    >
      <Spending />
      <Loaded query={listing}>
        {(pages) => {
          const budgets = pages.flatMap((page) => page.budgets);
          return budgets.length === 0 ? (
            <Empty title={t("No budgets yet")}>
              {t("An agent, a key or a user shows here once it has a budget or has called a model.")}
            </Empty>
          ) : (
            PERIODS.map(({ period, title }) => (
              <Budgets
                key={period}
                title={title}
                budgets={budgets.filter((each) => each.period === period)}
                edit={(budget) => setEditing({ budget })}
              />
            ))
          );
        }}
      </Loaded>
      {editing && <BudgetDialog budget={editing.budget} close={close} />}
    </Page>
  );
}
