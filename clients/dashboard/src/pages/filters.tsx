import { go, here, route } from "../route.js";
import { submitted } from "../ui/forms.js";

/** Sets `plan` in the query. The server matches a whole name, so the names in sight are offered. */
export function PlanFilter({ names }: { names: string[] }) {
  const plan = route.value.query.get("plan") ?? "";
  const choose = (name: string) => go(here({ plan: name.trim(), page: "" }));
  return (
    <form onSubmit={submitted((answers) => choose(answers("plan")))}>
      <input
        key={plan}
        name="plan"
        type="search"
        list="plan-names"
        placeholder="Plan name"
        aria-label="Plan name"
        autocomplete="off"
        data-key="/"
        defaultValue={plan}
        onChange={(event) => choose(event.currentTarget.value)}
      />
      <datalist id="plan-names">
        {[...new Set(names)].map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </form>
  );
}

/** Moves through a listing by `page` in the query. Tokens lead only onwards; the browser's history leads back. */
export function Pager({ next, first, onwards }: { next: string; first: string; onwards: string }) {
  return (
    <nav class="buttons" aria-label="Listing">
      {route.value.query.has("page") && (
        <a class="button" href={here({ page: "" })}>
          {first}
        </a>
      )}
      {next && (
        <a class="button" href={here({ page: next })}>
          {onwards}
        </a>
      )}
    </nav>
  );
}
