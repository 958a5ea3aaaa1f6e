-- Format 1, in PostgreSQL's words. Columns named `record` hold JSON written by the server.

-- One row. `position` is that of the last event.
CREATE TABLE head (store TEXT NOT NULL, secret BYTEA NOT NULL, position BIGINT NOT NULL);

CREATE TABLE events (
    position BIGINT PRIMARY KEY,
    chain TEXT COLLATE "C" NOT NULL,
    sequence BIGINT NOT NULL,
    type TEXT NOT NULL,
    agent TEXT NOT NULL,
    owner TEXT NOT NULL,
    body BYTEA NOT NULL,
    hash BYTEA NOT NULL
);
CREATE INDEX events_by_chain ON events (chain, position);

CREATE TABLE payloads (chain TEXT COLLATE "C" NOT NULL, digest BYTEA NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (chain, digest));

-- `created` is the position of the task's first event. `active` is 1 while it has a timer, a queued
-- job or a running one.
CREATE TABLE tasks (
    created BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    owner TEXT COLLATE "C" NOT NULL,
    plan TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    active BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX tasks_by_owner ON tasks (owner, created);
CREATE INDEX tasks_by_plan ON tasks (plan, created);
CREATE INDEX tasks_by_status ON tasks (status, created);
CREATE INDEX active_tasks ON tasks (created) WHERE active = 1;

-- The heads of the chains that are not tasks.
CREATE TABLE chains (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);

CREATE TABLE accounts (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE holds (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE workers (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE keys (id TEXT COLLATE "C" PRIMARY KEY, hash BYTEA NOT NULL UNIQUE, record TEXT NOT NULL);

-- Each run of a node raises its `beat` for as long as it lives. -1 marks one that was declared dead.
CREATE TABLE nodes (id BIGINT PRIMARY KEY, beat BIGINT NOT NULL);

CREATE TABLE plans (
    name TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    created BIGINT NOT NULL,
    description BYTEA NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (name, version)
);

-- What waits for a person. `position` is that of the event that asked, and `due` is when the webhook is
-- next to be told, or 0 once it has been.
CREATE TABLE approvals (
    position BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    chain TEXT COLLATE "C" NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    due BIGINT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX approvals_by_chain ON approvals (chain, position);
CREATE INDEX approvals_by_owner ON approvals (owner, position);
CREATE INDEX approvals_due ON approvals (due) WHERE due > 0;

-- An entry names a payload of the task in `chain`, and has no content of its own.
CREATE TABLE cache (id TEXT COLLATE "C" PRIMARY KEY, chain TEXT COLLATE "C" NOT NULL, expires BIGINT NOT NULL, record TEXT NOT NULL);
CREATE INDEX cache_by_chain ON cache (chain);
CREATE INDEX cache_by_expiry ON cache (expires);

-- Every version of each key. `body` is a copy of the value, so that it outlives its task, and is empty for a deletion.
CREATE TABLE knowledge (
    space TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    record TEXT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (space, name, version)
);

-- Each chain that was erased or pruned, so that its id is never used again. `position` is that of the act.
-- `pruned_to` is that of the chain's last event, or 0 if it was only erased. `pending` is 1 until its rows are gone.
CREATE TABLE removals (id TEXT COLLATE "C" PRIMARY KEY, position BIGINT NOT NULL, pruned_to BIGINT NOT NULL, pending BIGINT NOT NULL);
CREATE INDEX removals_by_position ON removals (position);
CREATE INDEX removals_by_reach ON removals (pruned_to);
CREATE INDEX pending_removals ON removals (id) WHERE pending = 1;

-- Where checkpoints were taken, for the tombstones of the chains that were open then.
CREATE TABLE checkpoints (position BIGINT PRIMARY KEY);
