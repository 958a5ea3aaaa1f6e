/** An output of a step or of the task. */

import { t } from "../text/i18n.js";
import { PayloadView } from "../ui/payload.js";
import type { Step } from "./history.js";

export function Output({ taskId, step }: { taskId: string; step: Step }) {
  return <PayloadView title={t("Output")} taskId={taskId} payload={step.output} />;
}
