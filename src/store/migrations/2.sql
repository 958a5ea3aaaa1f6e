-- Format 2. `upgrade.rs` fills the new tables from what format 1 stored.

-- A node of format 1 that is still running needs this column in order to take the lock, and so writes nothing more.
ALTER TABLE nodes RENAME COLUMN beat TO heartbeat;

-- `chain` is where the version was written. Its `body` is emptied when that task is erased or the key is deleted.
ALTER TABLE knowledge ADD COLUMN chain TEXT COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX knowledge_by_chain ON knowledge (chain);

-- When the version is to be emptied, or 0.
ALTER TABLE knowledge ADD COLUMN expires BIGINT NOT NULL DEFAULT 0;
CREATE INDEX expiring_knowledge ON knowledge (expires) WHERE expires > 0;

-- The marks and the claims of the value, as JSON. They quote content, so they are emptied with it.
ALTER TABLE knowledge ADD COLUMN findings BYTEA NOT NULL DEFAULT '';

-- The passages of knowledge, for search. Each database adds a full-text index of `terms`, which are hashes of words.
CREATE TABLE passages (
    id BIGINT PRIMARY KEY,
    space TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    number BIGINT NOT NULL,
    counts BYTEA NOT NULL,
    terms TEXT COLLATE "C" NOT NULL,
    body BYTEA NOT NULL,
    UNIQUE (space, name, version, number)
);

-- How many passages hold each term.
CREATE TABLE terms (id BIGINT PRIMARY KEY, count BIGINT NOT NULL);

-- Keys whose passages are out of date. The log was at `position` before the first change that they lack, and at `latest` before the last.
CREATE TABLE unindexed (
    space TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    position BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    PRIMARY KEY (space, name)
);
CREATE INDEX unindexed_by_position ON unindexed (space, position);
INSERT INTO unindexed SELECT DISTINCT space, name, 0, 0 FROM knowledge;

-- Entries of format 1 were reused whatever the task's metadata.
DELETE FROM cache;

-- Who owns each space of knowledge that has been written.
CREATE TABLE spaces (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);

-- The server copied content of the task `source` into the task `target`. Erasing follows these rows.
CREATE TABLE copies (source TEXT COLLATE "C" NOT NULL, target TEXT COLLATE "C" NOT NULL, record TEXT NOT NULL, PRIMARY KEY (source, target));
CREATE INDEX copies_by_target ON copies (target);

-- A version is 'released', on 'trial' with a `share` of new tasks in millionths, or 'rolled_back'.
ALTER TABLE plans ADD COLUMN state TEXT COLLATE "C" NOT NULL DEFAULT 'released';
ALTER TABLE plans ADD COLUMN share BIGINT NOT NULL DEFAULT 0;
CREATE INDEX plans_on_trial ON plans (name) WHERE state = 'trial';

-- The triggers of each stored plan that has some. `due` is the next time of any of its schedules, or 0.
CREATE TABLE triggers (id TEXT COLLATE "C" PRIMARY KEY, due BIGINT NOT NULL, record TEXT NOT NULL);
CREATE INDEX triggers_due ON triggers (due) WHERE due > 0;

-- The topics in those rows.
CREATE TABLE subscriptions (topic TEXT COLLATE "C" NOT NULL, plan TEXT COLLATE "C" NOT NULL, PRIMARY KEY (topic, plan));
CREATE INDEX subscriptions_by_plan ON subscriptions (plan);

-- The ends of tasks that the webhook has yet to hear of. `position` is the event's, and `due` is in steady time.
CREATE TABLE endings (position BIGINT PRIMARY KEY, due BIGINT NOT NULL, record TEXT NOT NULL);
CREATE INDEX endings_due ON endings (due);

-- Facts about this database itself, which `db copy` leaves behind.
CREATE TABLE settings (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO settings VALUES ('upgrade', '2');

-- What model calls cost, by the period of `minutes` (1 or 60) in which they ended. `began` is in minutes since 1970.
-- `version` is the plan's, or -1 for calls outside tasks. Rows of one minute go after two days.
CREATE TABLE spending (
    minutes BIGINT NOT NULL,
    began BIGINT NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    model TEXT COLLATE "C" NOT NULL,
    plan TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    tokens BIGINT NOT NULL,
    nano_usd BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    PRIMARY KEY (minutes, began, agent, model, plan, version, owner)
);

-- How far the database's clock has been set away from steady time, and the steady time of the last commit.
ALTER TABLE head ADD COLUMN skew BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN steady BIGINT NOT NULL DEFAULT 0;

-- The pieces of large payloads, in zstd. `encoding/mod.rs` describes them, and the forms of `payloads.body`.
CREATE TABLE chunks (chain TEXT COLLATE "C" NOT NULL, id BYTEA NOT NULL, body BYTEA NOT NULL, PRIMARY KEY (chain, id));

-- A node has stored chunks for a task that it had yet to create.
CREATE TABLE uploads (chain TEXT COLLATE "C" NOT NULL, node BIGINT NOT NULL, PRIMARY KEY (chain, node));

-- A task's state as of its event at `position`. It has no content, and may be deleted at any time.
CREATE TABLE snapshots (chain TEXT COLLATE "C" PRIMARY KEY, position BIGINT NOT NULL, body BYTEA NOT NULL);

-- The task in `chain`, or a key, holds a file whose chunks have the chain `content`. `files/mod.rs` describes the rows.
-- `origin` is the holder that wrote it. `total` is the size of all that its holder had written by then.
CREATE TABLE files (
    chain TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    origin TEXT COLLATE "C" NOT NULL,
    content TEXT COLLATE "C" NOT NULL,
    sha256 BYTEA NOT NULL,
    total BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (chain, id, owner)
);
CREATE INDEX files_by_id ON files (id, owner);
CREATE INDEX files_by_sha256 ON files (sha256, owner, chain);
CREATE INDEX files_by_content ON files (content);
CREATE INDEX files_by_total ON files (chain, total);
CREATE INDEX files_passed_on ON files (origin) WHERE origin <> chain;
CREATE INDEX expiring_files ON files (expires) WHERE expires > 0;

-- Content that is no file's: it is still being written for the holder in `chain`, or has expired and is being deleted.
CREATE TABLE file_uploads (
    content TEXT COLLATE "C" PRIMARY KEY,
    chain TEXT COLLATE "C" NOT NULL,
    size BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    hasher BYTEA NOT NULL
);
CREATE INDEX file_uploads_by_chain ON file_uploads (chain);

-- Keyed queues: the turns of each conversation, by its handle, and the runs of each schedule.
CREATE TABLE queues (id TEXT COLLATE "C" PRIMARY KEY, record TEXT NOT NULL);

-- Conversations and users. `position` is that of the latest message, and `expires` is 0 for one that is kept.
CREATE TABLE subjects (
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    handle TEXT COLLATE "C" NOT NULL UNIQUE,
    position BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (kind, name, owner)
);
CREATE INDEX conversations_by_position ON subjects (position) WHERE kind = 'conversation';
CREATE INDEX conversations_by_owner ON subjects (owner, position) WHERE kind = 'conversation';
CREATE INDEX subjects_by_expiry ON subjects (expires) WHERE expires > 0;

-- The handles of a task's conversation and user, or empty.
ALTER TABLE tasks ADD COLUMN conversation TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE tasks ADD COLUMN user_handle TEXT COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX tasks_by_conversation ON tasks (conversation, created) WHERE conversation <> '';
CREATE INDEX tasks_by_user ON tasks (user_handle, created) WHERE user_handle <> '';

-- The same for a pruned task whose content lives on elsewhere, so that forgetting its user still reaches that.
ALTER TABLE removals ADD COLUMN conversation TEXT COLLATE "C" NOT NULL DEFAULT '';
ALTER TABLE removals ADD COLUMN user_handle TEXT COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX removals_by_conversation ON removals (conversation) WHERE conversation <> '';
CREATE INDEX removals_by_user ON removals (user_handle) WHERE user_handle <> '';

-- Isolated tasks are left out of statistics, and read knowledge as of a position: that of the event which wrote it.
ALTER TABLE tasks ADD COLUMN isolated BIGINT NOT NULL DEFAULT 0;
ALTER TABLE knowledge ADD COLUMN position BIGINT NOT NULL DEFAULT 0;
CREATE INDEX knowledge_by_position ON knowledge (space, position);
