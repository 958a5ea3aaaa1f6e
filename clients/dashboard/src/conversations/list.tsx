import type { ConversationInfo } from "ripieno";

import { useQuery } from "../api/query.js";
import { api, everything, may, newId } from "../api/session.js";
import { type Answers, Dialog, Field, Opener } from "../forms/dialog.js";
import { Pager } from "../pages/filters.js";
import { go, link, route } from "../route.js";
import { count, millis } from "../text/format.js";
import { t } from "../text/i18n.js";
import { visible } from "../text/json.js";
import { Empty, Loaded, Page, planTitle, When } from "../ui/parts.js";
import { type Column, Table } from "../ui/table.js";

const COLUMNS: Column<ConversationInfo>[] = [
  {
    title: t("Conversation"),
    style: "wide",
    cell: ({ conversation, owner }) => (
      <a href={link("conversations", conversation, { owner })} data-row>
        {visible(conversation)}
      </a>
    ),
  },
  { title: t("Plan"), cell: ({ planName }) => planTitle(planName) },
  { title: t("Owner"), style: "faint", cell: ({ owner }) => owner },
  { title: t("Turns"), style: "number", cell: ({ turns }) => count(turns) },
  { title: t("Last message"), style: "number faint", cell: ({ updateTime }) => <When ms={millis(updateTime)} /> },
];

export function startChat(plan: string): void {
  go(link("conversations", `chat-${newId().slice(0, 10)}`, { plan }));
}

function NewChat({ close }: { close: () => void }) {
  const { data } = useQuery((options) => everything((page) => api.plans.listPlans(page, options)), []);
  const act = (answers: Answers) => startChat(answers("plan"));
  return (
    <Dialog title={t("New conversation")} confirm={{ label: t("Start"), subject: "chat", act }} close={close}>
      <Field label={t("Plan")} hint={t("Any stored plan can be talked to. Each message starts a task.")}>
        <select name="plan" required>
          {data
            ?.flatMap((page) => page.plans)
            .map(({ name }) => (
              <option key={name}>{name}</option>
            ))}
        </select>
      </Field>
    </Dialog>
  );
}

export function ConversationsPage() {
  const pageToken = route.use().query.get("page") ?? "";
  const listing = useQuery(
    (options) => api.conversations.listConversations({ pageSize: 50, pageToken }, options),
    [pageToken],
    3000,
  );
  const tools = may("SubmitTurn") && (
    <Opener label={t("New conversation")}>{(close) => <NewChat close={close} />}</Opener>
  );
  return (
    <Page title={t("Conversations")} tools={tools}>
      <Loaded query={listing}>
        {({ conversations, nextPageToken }) => (
          <>
            {conversations.length === 0 ? (
              <Empty title={t("No conversations yet")}>
                {t("Any stored plan can be talked to. Each message starts a task.")}
              </Empty>
            ) : (
              <Table
                rows={conversations}
                id={({ owner, conversation }) => `${owner} ${conversation}`}
                columns={COLUMNS}
              />
            )}
            <Pager next={nextPageToken} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
