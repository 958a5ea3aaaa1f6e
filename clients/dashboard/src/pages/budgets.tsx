import { useState } from "preact/hooks";
import { type Budget, type GetStatsResponse, Period } from "ripieno";

import { useQuery } from "../api/query.js";
import { api, everything } from "../api/session.js";
import { route } from "../route.js";
import { amount, EACH_UNIT, millis, type Unit, UNITS } from "../text/format.js";
import { Columns, Meter, type Series } from "../ui/charts.js";
import { type Answers, Dialog, Field, LimitFields, readLimit } from "../ui/forms.js";
import { Choices, Empty, Loaded, Page, Section, Table } from "../ui/parts.js";
import { Caveats, useStats, Windows } from "./stats.js";

const PERIODS = { [Period.UNSPECIFIED]: "in all", [Period.HOUR]: "an hour", [Period.DAY]: "a day", [Period.MONTH]: "a month" };
const MOST_SERIES = 6;
/** Where the server logs its warning. */
const NEARLY_SPENT = 0.8;

/** The dearest agents, keys or models, and the rest as one. */
function spending({ intervals }: GetStatsResponse, unit: Unit, by: string): Series[] {
  const scopes = new Set(intervals.flatMap(({ spentBy }) => Object.keys(spentBy)));
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  const named = [...scopes]
    .filter((scope) => scope.startsWith(`${by}:`))
    .map((scope) => ({ name: scope.slice(by.length + 1), values: intervals.map(({ spentBy }) => Number(spentBy[scope]?.[unit] ?? 0)) }))
    .sort((a, b) => sum(b.values) - sum(a.values))
    .slice(0, MOST_SERIES)
    .map((series, index) => ({ ...series, colour: `series-${index}` }));
  const rest = intervals.map(({ spent }, index) => Number(spent?.[unit] ?? 0) - sum(named.map(({ values }) => values[index] ?? 0)));
  return sum(rest) > 0 ? [...named, { name: "other", colour: "cancelled", values: rest }] : named;
}

function Spending() {
  const { query } = route.use();
  const [unitName, by] = [query.get("unit") ?? "", query.get("by") ?? ""];
  const unit = EACH_UNIT.find((each) => each === unitName) ?? "nanoUsd";
  const stats = useStats();
  const tools = (
    <>
      <Choices name="unit" value={unitName} of={{ "": UNITS.nanoUsd, tokens: UNITS.tokens, calls: UNITS.calls }} />
      <Choices name="by" value={by} of={{ "": "By agent", model: "By model", key: "By key" }} />
    </>
  );
  return (
    <div class="card">
      <Section title="Spending over time" tools={tools}>
        <Caveats stats={stats.data} />
        <Loaded query={stats}>
          {(data) =>
            data.intervals.some(({ spent }) => spent?.[unit]) ? (
              <Columns
                times={data.intervals.map(({ startTime }) => millis(startTime))}
                series={spending(data, unit, by || "agent")}
                show={(value) => amount(unit, value)}
              />
            ) : (
              <Empty title={`No ${UNITS[unit].toLowerCase()} were spent in this time`} />
            )
          }
        </Loaded>
      </Section>
    </div>
  );
}

/** A row for each unit that has a limit or, if none has, one for dollars and one for tokens. */
function BudgetRows({ budget, edit }: { budget: Budget; edit: () => void }) {
  const limited = EACH_UNIT.filter((unit) => budget.limit?.[unit] !== undefined);
  const units: Unit[] = limited.length > 0 ? limited : ["nanoUsd", "tokens"];
  return (
    <>
      {units.map((unit, index) => {
        const [spent, held, limit] = [budget.spent?.[unit] ?? 0n, budget.held?.[unit] ?? 0n, budget.limit?.[unit]];
        const share = (value: bigint) => (limit ? Number(value) / Number(limit) : 1);
        const shares: [string, number][] = [
          [share(spent) >= NEARLY_SPENT ? "waiting" : "series-0", share(spent)],
          ["idle", share(held)],
        ];
        return (
          <tr key={unit} class={index > 0 ? "continued" : ""}>
            <td>{index === 0 && <b>{budget.scope}</b>}</td>
            <td class="faint">{UNITS[unit]}</td>
            <td class="wide">{limit !== undefined && <Meter shares={shares} />}</td>
            <td class="number">{amount(unit, spent)}</td>
            <td class="number">{amount(unit, held)}</td>
            <td class="number">{limit !== undefined && amount(unit, budget.left?.[unit] ?? 0)}</td>
            <td class="number faint">{limit === undefined ? "none" : `${amount(unit, limit)} ${PERIODS[budget.period]}`}</td>
            <td class="number">
              {index === 0 && (
                <button class="quiet" aria-label={`Set the budget of ${budget.scope}`} onClick={edit}>
                  Set
                </button>
              )}
            </td>
          </tr>
        );
      })}
    </>
  );
}

function BudgetDialog({ budget, close }: { budget: Budget; close: () => void }) {
  const save = (answers: Answers) => {
    const period = [Period.HOUR, Period.DAY, Period.MONTH].find((each) => String(each) === answers("period"));
    return api.budgets.setBudget({ scope: budget.scope, limit: readLimit(answers), period });
  };
  return (
    <Dialog title={`Budget of ${budget.scope}`} confirm={{ label: "Save", act: save }} close={close}>
      <p>What was spent still counts. With all three blank, the budget in the server’s config applies again.</p>
      <LimitFields limit={budget.limit} blank="no limit" />
      <Field label="Period">
        <select name="period">
          {Object.entries(PERIODS).map(([period, label]) => (
            <option key={period} value={period} selected={period === String(budget.period)}>
              {label}
            </option>
          ))}
        </select>
      </Field>
    </Dialog>
  );
}

export function BudgetsPage() {
  const [editing, setEditing] = useState<Budget>();
  const listing = useQuery((options) => everything((page) => api.budgets.listBudgets(page, options)), [], 2000);
  const close = () => {
    setEditing(undefined);
    listing.refresh();
  };
  return (
    <Page title="Budgets" tools={<Windows />}>
      <Spending />
      <Loaded query={listing}>
        {(pages) => {
          const budgets = pages.flatMap((page) => page.budgets);
          return budgets.length === 0 ? (
            <Empty title="No budgets yet">
              <p>
                An agent or a key shows here after its first model call, or after{" "}
                <code>ripieno budget set agent:NAME --usd 5 --per day</code>.
              </p>
            </Empty>
          ) : (
            <Table columns={["Agent or key", "Unit", "", ">Spent", ">Held", ">Left", ">Limit", ">"]}>
              {budgets.map((budget) => (
                <BudgetRows key={budget.scope} budget={budget} edit={() => setEditing(budget)} />
              ))}
            </Table>
          );
        }}
      </Loaded>
      {editing && <BudgetDialog budget={editing} close={close} />}
    </Page>
  );
}
