/** The generated messages of ripieno.v1, and a gRPC-Web client for browsers and Node. */

import { type Client, createClient } from "@connectrpc/connect";

import { AgentService } from "../gen/ripieno/v1/agent_pb.js";
import { AuditService } from "../gen/ripieno/v1/audit_pb.js";
import { BudgetService } from "../gen/ripieno/v1/budget_pb.js";
import { ConversationService } from "../gen/ripieno/v1/conversation_pb.js";
import { EventService } from "../gen/ripieno/v1/event_pb.js";
import { FileService } from "../gen/ripieno/v1/file_pb.js";
import { KeyService } from "../gen/ripieno/v1/key_pb.js";
import { MemoryService } from "../gen/ripieno/v1/memory_pb.js";
import { MessageService } from "../gen/ripieno/v1/message_pb.js";
import { ModelService } from "../gen/ripieno/v1/model_pb.js";
import { PlanService } from "../gen/ripieno/v1/plan_pb.js";
import { ProvenanceService } from "../gen/ripieno/v1/provenance_pb.js";
import { ReplyService } from "../gen/ripieno/v1/reply_pb.js";
import { StatsService } from "../gen/ripieno/v1/stats_pb.js";
import { TaskService } from "../gen/ripieno/v1/task_pb.js";
import { ToolService } from "../gen/ripieno/v1/tool_pb.js";
import { TriggerService } from "../gen/ripieno/v1/trigger_pb.js";
import { type ConnectOptions, createTransport } from "./transport.js";

export { Code, ConnectError } from "@connectrpc/connect";

export * from "../gen/ripieno/v1/agent_pb.js";
export * from "../gen/ripieno/v1/audit_pb.js";
export * from "../gen/ripieno/v1/budget_pb.js";
export * from "../gen/ripieno/v1/conversation_pb.js";
export * from "../gen/ripieno/v1/event_pb.js";
export * from "../gen/ripieno/v1/file_pb.js";
export * from "../gen/ripieno/v1/key_pb.js";
export * from "../gen/ripieno/v1/memory_pb.js";
export * from "../gen/ripieno/v1/message_pb.js";
export * from "../gen/ripieno/v1/model_pb.js";
export * from "../gen/ripieno/v1/plan_pb.js";
export * from "../gen/ripieno/v1/provenance_pb.js";
export * from "../gen/ripieno/v1/reply_pb.js";
export * from "../gen/ripieno/v1/stats_pb.js";
export * from "../gen/ripieno/v1/task_pb.js";
export * from "../gen/ripieno/v1/tool_pb.js";
export * from "../gen/ripieno/v1/trigger_pb.js";
export * from "../gen/ripieno/v1/types_pb.js";
export * from "./chat.js";
export type { ConnectOptions } from "./transport.js";

export interface Ripieno {
  /** gRPC-Web has no client streams, so it cannot serve agents. */
  agents: Omit<Client<typeof AgentService>, "connect">;
  audit: Client<typeof AuditService>;
  budgets: Client<typeof BudgetService>;
  conversations: Client<typeof ConversationService>;
  events: Client<typeof EventService>;
  files: Client<typeof FileService>;
  keys: Client<typeof KeyService>;
  memory: Client<typeof MemoryService>;
  messages: Client<typeof MessageService>;
  models: Client<typeof ModelService>;
  plans: Client<typeof PlanService>;
  provenance: Client<typeof ProvenanceService>;
  replies: Client<typeof ReplyService>;
  stats: Client<typeof StatsService>;
  tasks: Client<typeof TaskService>;
  tools: Client<typeof ToolService>;
  triggers: Client<typeof TriggerService>;
}

/** Returns a client for each service. A refused call throws a `ConnectError`, and none is retried. */
export function connect(options: ConnectOptions): Ripieno {
  const transport = createTransport(options);
  return {
    agents: createClient(AgentService, transport),
    audit: createClient(AuditService, transport),
    budgets: createClient(BudgetService, transport),
    conversations: createClient(ConversationService, transport),
    events: createClient(EventService, transport),
    files: createClient(FileService, transport),
    keys: createClient(KeyService, transport),
    memory: createClient(MemoryService, transport),
    messages: createClient(MessageService, transport),
    models: createClient(ModelService, transport),
    plans: createClient(PlanService, transport),
    provenance: createClient(ProvenanceService, transport),
    replies: createClient(ReplyService, transport),
    stats: createClient(StatsService, transport),
    tasks: createClient(TaskService, transport),
    tools: createClient(ToolService, transport),
    triggers: createClient(TriggerService, transport),
  };
}
