-- Format 1. Paths are BLOBs, because a file name need not be UTF-8. Times are epoch seconds.
-- A sequence number is (branch id << 40) + a counter, so a branch's rows are one range of rowids.

CREATE TABLE branches (
    id INTEGER PRIMARY KEY,
    remote TEXT NOT NULL,                  -- canonical URL, or the work tree of a clone
    name TEXT NOT NULL,
    is_clone INTEGER NOT NULL,
    settings TEXT NOT NULL,                -- JSON; says where secrets are, never what they are
    tip TEXT,                              -- as of the last settlement
    generation INTEGER NOT NULL DEFAULT 0, -- counts the times the branch was found gone
    closed_through INTEGER NOT NULL DEFAULT 0,
    pushed_at REAL,
    error TEXT,
    error_kind TEXT,
    failures INTEGER NOT NULL DEFAULT 0,
    retry_at REAL,
    paused INTEGER NOT NULL DEFAULT 0,
    UNIQUE (remote, name, is_clone)
);

-- Never updated: accepted work keeps the settings that it was accepted under.
CREATE TABLE policies (
    id INTEGER PRIMARY KEY,
    branch INTEGER NOT NULL,
    target TEXT NOT NULL,
    prefix BLOB NOT NULL,
    silence REAL NOT NULL,
    max_window REAL NOT NULL,
    on_conflict TEXT NOT NULL,
    template TEXT NOT NULL,
    UNIQUE (branch, target, prefix, silence, max_window, on_conflict, template)
);

CREATE TABLE targets (
    name TEXT PRIMARY KEY,
    policy INTEGER NOT NULL,
    cursor TEXT,
    folder INTEGER
);

-- One per submission. It settles when `remaining` reaches zero.
CREATE TABLE receipts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tag TEXT NOT NULL,                     -- random, so that public ids cannot be guessed
    branch INTEGER NOT NULL,
    policy INTEGER NOT NULL,
    target TEXT NOT NULL,
    kind TEXT NOT NULL,
    author TEXT NOT NULL,
    message TEXT,
    prune INTEGER NOT NULL,
    key TEXT,
    digest TEXT,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    accepted_at REAL NOT NULL,
    remaining INTEGER NOT NULL,
    status TEXT,
    commit_id TEXT,
    conflicts TEXT,
    reason TEXT,
    settled_at REAL
);
CREATE UNIQUE INDEX receipts_by_key ON receipts (target, key) WHERE key IS NOT NULL;
CREATE INDEX open_receipts ON receipts (branch) WHERE settled_at IS NULL;

CREATE TABLE edits (
    seq INTEGER PRIMARY KEY,
    receipt INTEGER NOT NULL,
    path BLOB NOT NULL,
    author TEXT NOT NULL,
    mode INTEGER NOT NULL,
    oid TEXT NOT NULL,
    base TEXT,
    flags INTEGER NOT NULL,
    content BLOB NOT NULL
);

-- Closed windows, atomic writes and resyncs: each is the edits from `first` to `last`.
CREATE TABLE pending (
    last INTEGER PRIMARY KEY,
    first INTEGER NOT NULL,
    policy INTEGER NOT NULL,
    author TEXT NOT NULL,
    date TEXT NOT NULL,                    -- as Git writes it: seconds and zone
    reason TEXT NOT NULL,
    request INTEGER,                       -- receipt of the atomic write, resync or save
    first_run TEXT                         -- JSON: the paths that a resync changed, with bases
);

-- Heads that were, or were about to be, pushed. Their ancestry decides whether they landed.
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    branch INTEGER NOT NULL,
    head TEXT,
    parent TEXT,
    verdicts TEXT NOT NULL,                -- JSON
    in_clone INTEGER NOT NULL DEFAULT 0    -- the clone's own branch has taken it
);
CREATE INDEX attempts_by_branch ON attempts (branch);

CREATE TABLE refused (
    seq INTEGER PRIMARY KEY,
    id INTEGER NOT NULL,                   -- shared by edits that are retried together
    policy INTEGER NOT NULL,
    message TEXT,
    reason TEXT NOT NULL,
    refused_at REAL NOT NULL,
    path BLOB NOT NULL,
    author TEXT NOT NULL,
    mode INTEGER NOT NULL,
    oid TEXT NOT NULL,
    base TEXT,
    flags INTEGER NOT NULL,
    content BLOB NOT NULL
);
CREATE INDEX refused_by_id ON refused (id);

-- An id that a user has seen is never given to another refused write.
CREATE TABLE counters (refused INTEGER NOT NULL);
INSERT INTO counters VALUES (0);

-- Versions that never reached the branch as they were, but that a later edit may name as its
-- base: a merged one keeps its `content`, a refused one points to the base to use `instead`.
-- With an empty `oid`, `instead` is another writer's version that a waiting write may replace.
CREATE TABLE detours (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    oid TEXT NOT NULL,
    instead TEXT,
    content BLOB,
    PRIMARY KEY (branch, path, oid)
);

CREATE TABLE folders (
    id INTEGER PRIMARY KEY,
    root BLOB NOT NULL,
    branch INTEGER NOT NULL,
    prefix BLOB NOT NULL,
    inode TEXT,                            -- of the root; NULL until the first scan is complete
    generation INTEGER NOT NULL DEFAULT 0,
    holding INTEGER NOT NULL DEFAULT 0,    -- deletions wait for confirmation
    problems TEXT NOT NULL DEFAULT '[]',   -- JSON
    clone_head TEXT,                       -- the commit that a clone's baseline is relative to
    UNIQUE (root, branch, prefix)
);

-- The version that each file of a folder was last seen to be. For a clone, only files that
-- differ from HEAD or from the index have a row.
CREATE TABLE baseline (
    folder INTEGER NOT NULL,
    path BLOB NOT NULL,
    mode INTEGER NOT NULL,
    oid TEXT NOT NULL,
    stamp BLOB NOT NULL,                   -- size, times and inode; empty when not to be trusted
    PRIMARY KEY (folder, path)
) WITHOUT ROWID;
