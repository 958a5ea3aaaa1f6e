import { type Approval, ApprovalKind } from "ripieno";

import { useQuery } from "../api/query.js";
import { api } from "../api/session.js";
import { useNews } from "../api/watch.js";
import { link, route } from "../route.js";
import { millis } from "../text/format.js";
import { ApprovalForm } from "../ui/approval.js";
import { Empty, Icon, Loaded, Page, When } from "../ui/parts.js";
import { Pager } from "./filters.js";

const KINDS: Partial<Record<ApprovalKind, string>> = { [ApprovalKind.FAILURE]: "failed step", [ApprovalKind.TOOL]: "tool call" };

function Card({ approval }: { approval: Approval }) {
  const { taskId, step, kind, time } = approval;
  const { data } = useQuery((options) => api.tasks.getTask({ taskId }, options), [taskId]);
  return (
    <article class="card stack" aria-label={step}>
      <header class="line">
        <Icon status="waiting" />
        <a href={link("tasks", taskId, { step })} data-row>
          {data?.task && `${data.task.planName} › `}
          {step}
        </a>
        <span class="caption">{KINDS[kind] ?? "approval"}</span>
        <small>
          <When ms={millis(time)} />
        </small>
      </header>
      <ApprovalForm approval={approval} />
    </article>
  );
}

export function InboxPage() {
  const pageToken = route.use().query.get("page") ?? "";
  const listing = useQuery((options) => api.tasks.listApprovals({ pageSize: 20, pageToken }, options), [pageToken], 5000);
  useNews(["approval", "task"], listing.refresh);
  return (
    <div class="narrow">
      <Page title="Inbox">
        <Loaded query={listing}>
          {({ approvals, nextPageToken }) => (
            <>
              {approvals.map((approval) => (
                <Card key={approval.approvalId} approval={approval} />
              ))}
              {approvals.length === 0 && (
                <Empty title="Nothing waits for you">
                  <p>
                    An <code>approval</code> step, a failure under <code>on_failure: ask</code> or a tool under{" "}
                    <code>confirm</code> shows here until somebody answers it.
                  </p>
                </Empty>
              )}
              <Pager next={nextPageToken} first="Oldest" onwards="Newer" />
            </>
          )}
        </Loaded>
      </Page>
    </div>
  );
}
