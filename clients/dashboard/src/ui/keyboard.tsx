/** Shortcuts. An element with `data-key` is reached by that key, and those with `data-row` by j and k. */

import { useLayoutEffect, useState } from "preact/hooks";

import { Dialog } from "../forms/dialog.js";
import { t } from "../text/i18n.js";

const KEYS = {
  "1 … 7": t("Go to a page"),
  "j, k": t("Next and previous task, step or message"),
  Enter: t("Open it"),
  Esc: t("Close a step or a dialog"),
  "/": t("Search"),
  "Ctrl Enter": t("Run the plan in the editor"),
  "Ctrl S": t("Save the plan in the editor"),
  "Ctrl Space": t("Complete a key in the editor"),
  "?": t("These keys"),
};

function press(event: KeyboardEvent): void {
  const isTyping = (event.target as Element).closest("input, textarea, select, dialog, .source");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  }
  const target = [...document.querySelectorAll<HTMLElement>("[data-key]")].find(
    (each) => each.dataset.key === event.key,
  );
  if (target) {
    event.preventDefault();
    target.focus();
    target.click();
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll<HTMLElement>("[data-row]")];
    const index = rows.findIndex((row) => row === document.activeElement);
    rows[Math.max(0, index + (event.key === "j" ? 1 : -1))]?.focus();
  }
}

export function Shortcuts() {
  const [isOpen, setOpen] = useState(false);
  useLayoutEffect(() => {
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
  return (
    <>
      <button
        class="quiet keys"
        data-key="?"
        aria-label={t("Keyboard shortcuts")}
        title={t("Keyboard shortcuts")}
        onClick={() => setOpen(true)}
      >
        ?
      </button>
      {isOpen && (
        <Dialog title={t("Keyboard shortcuts")} close={() => setOpen(false)}>
          <div class="list">
            {Object.entries(KEYS).map(([keys, effect]) => (
              <p key={keys} class="line">
                <span class="caption">{effect}</span>
                <kbd>{keys}</kbd>
              </p>
            ))}
          </div>
        </Dialog>
      )}
    </>
  );
}
