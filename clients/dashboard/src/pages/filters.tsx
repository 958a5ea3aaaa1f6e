import { useLayoutEffect, useRef } from "preact/hooks";

import { submitted } from "../forms/dialog.js";
import { here, replace, route } from "../route.js";
import { t } from "../text/i18n.js";

/** A pause in the typing that is long enough to search. */
const PAUSE_MS = 300;

/** Sets one name of the query to what is typed. */
export function Filter({ name, label, type }: { name: string; label: string; type: "search" | "date" }) {
  const value = route.value.query.get(name) ?? "";
  const [field, timer] = [useRef<HTMLInputElement>(null), useRef<ReturnType<typeof setTimeout>>(undefined)];
  const apply = () => replace(here({ [name]: field.current?.value.trim(), page: "" }));
  const applySoon = () => {
    clearTimeout(timer.current);
    timer.current = setTimeout(apply, PAUSE_MS);
  };
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  useLayoutEffect(() => {
    if (field.current && field.current !== document.activeElement) {
      field.current.value = value;
    }
  }, [value]);
  const shared = { ref: field, "aria-label": label, title: label, onInput: applySoon };
  return (
    <form class="filter" onSubmit={submitted(apply)}>
      {type === "search" ? (
        <input {...shared} type="search" placeholder={label} autocomplete="off" data-key="/" />
      ) : (
        <input {...shared} type="date" />
      )}
    </form>
  );
}

/** Moves through a listing by `page` in the query. Tokens lead only onwards; the browser's history leads back. */
export function Pager({ next }: { next: string }) {
  return (
    <nav class="buttons" aria-label={t("More of the list")}>
      {route.value.query.has("page") && (
        <a class="button" href={here({ page: "" })}>
          {t("Newest")}
        </a>
      )}
      {next && (
        <a class="button" href={here({ page: next })}>
          {t("Older")}
        </a>
      )}
    </nav>
  );
}
