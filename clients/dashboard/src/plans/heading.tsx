import type { ComponentChildren } from "preact";
import { type Plan, PlanStatus } from "ripieno";

import { may } from "../api/session.js";
import { startChat } from "../conversations/list.js";
import { link, route } from "../route.js";
import { percent } from "../text/format.js";
import { t } from "../text/i18n.js";
import { type Children, Choices, planTitle, useTitle } from "../ui/parts.js";

const VIEWS = { "": t("Editor"), versions: t("Versions"), advice: t("Advice") };

export function StatusBadge({ plan: { status, share } }: { plan: Plan }) {
  const words = {
    [PlanStatus.UNSPECIFIED]: "",
    [PlanStatus.CURRENT]: t("current"),
    [PlanStatus.TRIAL]: t("on trial with {share}", { share: percent(share) }),
    [PlanStatus.ROLLED_BACK]: t("rolled back"),
    [PlanStatus.REPLACED]: t("replaced"),
  };
  return (
    <em class={status === PlanStatus.CURRENT ? "good" : status === PlanStatus.TRIAL ? "warning" : ""}>
      {words[status]}
    </em>
  );
}

export function VersionBadge({ plan }: { plan: Plan }) {
  return (
    <>
      <span>{t("Version {version}", { version: plan.version })}</span>
      <StatusBadge plan={plan} />
      {plan.status === PlanStatus.CURRENT && plan.trialVersion > 0 && (
        <a href={link("plans", plan.name, { view: "versions" })}>
          {t("Version {version} is on trial", { version: plan.trialVersion })}
        </a>
      )}
    </>
  );
}

interface Props extends Children {
  title: string;
  /** Its name, once it is stored. */
  stored?: string;
  state?: ComponentChildren;
}

export function PlanHeading({ title, stored, state, children }: Props) {
  useTitle(planTitle(title));
  return (
    <header class="heading plan">
      <div>
        <h1>{planTitle(title)}</h1>
        <p class="line faint">{state}</p>
      </div>
      {stored && <Choices label={t("View")} name="view" value={route.use().query.get("view") ?? ""} of={VIEWS} />}
      <div class="buttons">
        {stored && may("SubmitTurn") && <button onClick={() => startChat(stored)}>{t("Chat")}</button>}
        {children}
      </div>
    </header>
  );
}
