-- Format 2, for both engines; postgres/dialect.py translates it.
-- Paths are BLOBs, because a file name need not be UTF-8. Times are epoch seconds.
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
    suspended INTEGER NOT NULL DEFAULT 0,
    restored_through INTEGER NOT NULL DEFAULT 0, -- edits up to here came back with a backup
    position INTEGER NOT NULL DEFAULT 0,   -- counts its calls, flushes and suspensions
    holder INTEGER,                        -- the member that last took its lease
    epoch INTEGER NOT NULL DEFAULT 0,      -- counts the lease's changes of hands
    wanted_by INTEGER,                     -- a member that waits for the lease
    flush_asked INTEGER NOT NULL DEFAULT 0, -- the position of another member's last flush
    flush_answered INTEGER NOT NULL DEFAULT 0,
    flush_error TEXT,
    signs INTEGER NOT NULL DEFAULT 0,      -- the terms of its newest use
    parent TEXT NOT NULL DEFAULT '',
    sharers INTEGER NOT NULL DEFAULT 0,    -- how many of its targets are in use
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
CREATE INDEX policies_by_target ON policies (target);

CREATE TABLE targets (
    name TEXT PRIMARY KEY,
    policy INTEGER NOT NULL,
    cursor TEXT,
    folder INTEGER,
    since INTEGER NOT NULL DEFAULT 0       -- receipts up to here are an earlier target's of this name
);

-- The targets that each running member has added, and the terms on which it would publish them.
CREATE TABLE uses (
    member INTEGER NOT NULL,
    target TEXT NOT NULL,
    branch INTEGER NOT NULL,
    prefix BLOB NOT NULL,
    signs INTEGER NOT NULL,
    parent TEXT NOT NULL,
    PRIMARY KEY (member, target)
) WITHOUT ROWID;
CREATE INDEX uses_by_target ON uses (target);
CREATE INDEX uses_by_prefix ON uses (branch, prefix);
CREATE INDEX uses_by_terms ON uses (branch, signs, parent, member);

-- One per submission. It settles when `remaining` reaches zero.
CREATE TABLE receipts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    public_id TEXT NOT NULL,               -- cannot be guessed, and counts nobody else's calls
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
    settled_at REAL,
    flags INTEGER NOT NULL DEFAULT 0,      -- of a resync as a whole, with an edit's meanings
    position INTEGER NOT NULL DEFAULT 0,   -- in its branch's order
    unfinished INTEGER NOT NULL DEFAULT 0  -- a part of a folder's scan that is not the last
);
CREATE UNIQUE INDEX receipts_by_public_id ON receipts (public_id);
CREATE UNIQUE INDEX receipts_by_key ON receipts (target, key) WHERE key IS NOT NULL;
CREATE INDEX open_receipts ON receipts (branch, last, position) WHERE settled_at IS NULL;
CREATE INDEX open_prunes ON receipts (branch) WHERE settled_at IS NULL AND prune = 1;

-- Each belongs to the open receipt whose range it is in. The numbers have gaps.
CREATE TABLE edits (
    seq INTEGER PRIMARY KEY,
    path BLOB NOT NULL,
    author TEXT NOT NULL,
    mode INTEGER NOT NULL,
    oid TEXT NOT NULL,
    base TEXT,
    flags INTEGER NOT NULL,
    content BLOB NOT NULL,
    expect TEXT
);
CREATE INDEX edits_by_path ON edits (path);

-- Ranges of edits that do not count: a large call that is being stored, or rows to be swept.
CREATE TABLE hidden (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    stored INTEGER,                        -- how many so far; NULL if they are to be swept
    member INTEGER                         -- who is storing them
);

-- What each target's unpublished work counts against its branch's budget.
CREATE TABLE backlogs (
    branch INTEGER NOT NULL,
    target TEXT NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (branch, target)
) WITHOUT ROWID;

-- The last minute's news for other members: a branch that has changed, or a notice as JSON.
CREATE TABLE feed (
    id INTEGER PRIMARY KEY,
    member INTEGER NOT NULL,
    branch INTEGER,
    notice TEXT,
    posted_at REAL NOT NULL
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
    in_clone INTEGER NOT NULL DEFAULT 0,   -- the clone's own branch has taken it
    answered INTEGER NOT NULL DEFAULT 0,   -- the remote said no, or was never reached
    running_at REAL NOT NULL DEFAULT 0,    -- its push was under way then, and was not seen to end
    cut_short INTEGER NOT NULL DEFAULT 0   -- we gave up on the push that it shared with others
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
    content BLOB NOT NULL,
    expect TEXT
);
CREATE INDEX refused_by_id ON refused (id);
CREATE INDEX refused_by_policy ON refused (policy, id);

-- An id that a user has seen is never given to another refused write.
CREATE TABLE counters (refused INTEGER NOT NULL);
INSERT INTO counters VALUES (0);

-- Versions that never reached the branch as they were, but that a later edit may name as its
-- base: a merged one keeps its `content`, a refused one points to the base to use `instead`.
-- With an empty `oid`, `instead` is another writer's version that a waiting write may replace.
CREATE TABLE substitutes (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    oid TEXT NOT NULL,
    instead TEXT,
    content BLOB,
    PRIMARY KEY (branch, path, oid)
);

-- Versions that a caller may name as a base for a day. `content` is NULL for one that Git has.
CREATE TABLE versions (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    oid TEXT NOT NULL,
    kept_at REAL NOT NULL,
    target TEXT,                           -- NULL if somebody has read it
    position INTEGER,                      -- else the bytes of the target's unread ones up to here
    content BLOB,
    UNIQUE (branch, path, oid)
);
CREATE INDEX versions_by_age ON versions (kept_at);
CREATE INDEX unread_versions ON versions (target, position) WHERE target IS NOT NULL;

-- Whose version each conflict copy holds. A writer's later copy replaces its earlier one.
CREATE TABLE copies (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    copy BLOB NOT NULL,
    writer TEXT                            -- NULL if it was made elsewhere
);
CREATE INDEX copies_by_path ON copies (branch, path);

-- The targets that were added over HTTP.
CREATE TABLE definitions (
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    settings TEXT,                         -- JSON; NULL once it has been deleted
    token_sha256 TEXT                      -- of a generated token
);

-- Discarded content may still be in the journal's files, this remote's mirror and the LFS store.
CREATE TABLE erasures (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    remote TEXT NOT NULL,
    mirror_retired INTEGER NOT NULL DEFAULT 0,
    home TEXT NOT NULL DEFAULT ''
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
    home TEXT NOT NULL DEFAULT '',         -- the state directory of the machine that it is on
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

-- The state directories that may hold copies of content. PostgreSQL has a table of them.
CREATE VIEW homes AS SELECT '' AS home;
