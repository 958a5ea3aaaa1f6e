/** An output with its marks, in which a click on a sentence shows the passage that it rests on. */

import type { ComponentChildren, TargetedKeyboardEvent } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type Claim, ClaimVerdict, type TextSpan } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Alert, Section } from "../ui/parts.js";
import { PayloadView } from "../ui/payload.js";
import type { Mark } from "../ui/value.js";
import type { Step } from "./history.js";
import { Trace, Uri } from "./sources.js";

const VERDICTS: Record<ClaimVerdict, string> = {
  [ClaimVerdict.UNSPECIFIED]: t("No source has this"),
  [ClaimVerdict.UNSUPPORTED]: t("No source has this"),
  [ClaimVerdict.SUPPORTED]: t("A source supports this"),
  [ClaimVerdict.UNCHECKED]: t("This could not be checked"),
  [ClaimVerdict.CITED]: t("The agent cites a source that the server did not see"),
};

type Chosen = Pick<Claim, "verdict" | "passage" | "source" | "document"> & { span: TextSpan };

export function unsupported({ pointer, start, end }: TextSpan): Mark {
  return { pointer, start, end, wrap: (content) => <mark title={t("No source has this")}>{content}</mark> };
}

/** Not a button, which could not wrap with the text around it. */
function Choice({
  verdict,
  isChosen,
  choose,
  children,
}: {
  verdict: ClaimVerdict;
  isChosen: boolean;
  choose: () => void;
  children: ComponentChildren;
}) {
  const press = (event: TargetedKeyboardEvent<HTMLElement>) => {
    if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      event.stopPropagation();
      choose();
    }
  };
  const click = (event: Event) => {
    event.stopPropagation();
    choose();
  };
  const shared = {
    role: "button",
    tabIndex: 0,
    title: VERDICTS[verdict],
    "aria-pressed": isChosen,
    onClick: click,
    onKeyDown: press,
  } as const;
  return verdict === ClaimVerdict.SUPPORTED || verdict === ClaimVerdict.CITED ? (
    <span class={verdict === ClaimVerdict.CITED ? "claim cited" : "claim"} {...shared}>
      {children}
    </span>
  ) : (
    <mark {...shared}>{children}</mark>
  );
}

function Passage({ taskId, step, claim, close }: { taskId: string; step: string; claim: Chosen; close: () => void }) {
  const [isTracing, setTracing] = useState(false);
  const tools = (
    <>
      <button class="quiet" onClick={() => setTracing(true)}>
        {t("Trace")}
      </button>
      <button class="quiet" aria-label={t("Close")} onClick={close}>
        ✕
      </button>
    </>
  );
  return (
    <div class="card passage" aria-live="polite">
      <Section title={t("Source passage")} tools={tools}>
        <p class={claim.verdict === ClaimVerdict.SUPPORTED ? "faint" : "notice"}>{VERDICTS[claim.verdict]}</p>
        <blockquote>{visible(claim.passage || claim.span.text)}</blockquote>
        {claim.source && (
          <p>
            {claim.document && `${visible(claim.document)} · `}
            <Uri taskId={taskId} uri={claim.source} />
          </p>
        )}
      </Section>
      {isTracing && <Trace taskId={taskId} step={step} first={claim.span.text} close={() => setTracing(false)} />}
    </div>
  );
}

interface OutputProps {
  taskId: string;
  step: Step;
  /** The server reads a task's whole log for its claims. Without this, they are asked for only if there are marks. */
  wantsClaims: boolean;
}

export function Output({ taskId, step, wantsClaims }: OutputProps) {
  const [chosen, setChosen] = useState<Chosen>();
  const hasText = Boolean(step.output?.json || step.output?.preview);
  const isAsked = hasText && (step.unsupported.length > 0 || (wantsClaims && step.status === "succeeded"));
  const { data, error } = useQuery(
    async (options) => (isAsked ? api.provenance.listClaims({ taskId, step: step.name }, options) : undefined),
    [step, step.output?.digest, isAsked],
  );
  const marks = useMemo(() => {
    const claims = (data?.claims ?? []).flatMap((claim) => (claim.span ? [{ ...claim, span: claim.span }] : []));
    const place = ({ pointer, start, end }: TextSpan) => `${start} ${end} ${pointer}`;
    const checked = new Set(claims.map(({ span }) => place(span)));
    const blank = { verdict: ClaimVerdict.UNSUPPORTED, passage: "", source: "", document: "" };
    const figures = (data?.marks ?? []).filter((span) => !checked.has(place(span))).map((span) => ({ ...blank, span }));
    return [...claims, ...figures].map((claim): Mark => {
      const wrap: Mark["wrap"] = (content) => (
        <Choice verdict={claim.verdict} isChosen={claim.span === chosen?.span} choose={() => setChosen(claim)}>
          {content}
        </Choice>
      );
      return { ...claim.span, wrap };
    });
  }, [data, chosen]);
  return (
    <>
      <PayloadView title={t("Output")} taskId={taskId} payload={step.output} marks={marks} />
      {step.unsupported.length > 0 && !data && (
        <p class="notice">
          {t("No source was found for:")} {visible(step.unsupported.join(" · "))}
        </p>
      )}
      {step.unsupported.length > 0 && <Alert text={error?.rawMessage} />}
      {chosen && <Passage taskId={taskId} step={step.name} claim={chosen} close={() => setChosen(undefined)} />}
    </>
  );
}
