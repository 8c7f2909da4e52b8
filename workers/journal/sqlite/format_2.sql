-- From format 1 to format 2. schema.sql explains each column.
ALTER TABLE branches ADD suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD restored_through INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD position INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD holder INTEGER;
ALTER TABLE branches ADD epoch INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD wanted_by INTEGER;
ALTER TABLE branches ADD flush_asked INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD flush_answered INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD flush_error TEXT;
ALTER TABLE branches ADD signs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD parent TEXT NOT NULL DEFAULT '';
ALTER TABLE branches ADD sharers INTEGER NOT NULL DEFAULT 0;
UPDATE branches SET position = (SELECT coalesce(max(id), 0) FROM receipts);
ALTER TABLE targets ADD since INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD answered INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD running_at REAL NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD cut_short INTEGER NOT NULL DEFAULT 0;
ALTER TABLE refused ADD expect TEXT;
ALTER TABLE detours RENAME TO substitutes;
ALTER TABLE edits DROP receipt;
ALTER TABLE edits ADD expect TEXT;
-- What is FROM_FOLDER becomes UNJUDGED.
UPDATE edits SET flags = flags | 256 WHERE flags & 8 != 0;
CREATE INDEX edits_by_path ON edits (path);
CREATE INDEX refused_by_policy ON refused (policy, id);
CREATE INDEX policies_by_target ON policies (target);

ALTER TABLE receipts ADD flags INTEGER NOT NULL DEFAULT 0;
ALTER TABLE receipts ADD position INTEGER NOT NULL DEFAULT 0;
ALTER TABLE receipts ADD unfinished INTEGER NOT NULL DEFAULT 0;
ALTER TABLE receipts RENAME tag TO public_id;
UPDATE receipts SET public_id = id || '-' || public_id, position = id;
CREATE UNIQUE INDEX receipts_by_public_id ON receipts (public_id);
DROP INDEX open_receipts;
CREATE INDEX open_receipts ON receipts (branch, last, position) WHERE settled_at IS NULL;
CREATE INDEX open_prunes ON receipts (branch) WHERE settled_at IS NULL AND prune = 1;

CREATE TABLE versions (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    oid TEXT NOT NULL,
    kept_at REAL NOT NULL,
    target TEXT,
    position INTEGER,
    content BLOB,
    UNIQUE (branch, path, oid)
);
CREATE INDEX versions_by_age ON versions (kept_at);
CREATE INDEX unread_versions ON versions (target, position) WHERE target IS NOT NULL;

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

CREATE TABLE copies (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    copy BLOB NOT NULL,
    writer TEXT
);
CREATE INDEX copies_by_path ON copies (branch, path);

CREATE TABLE definitions (
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    settings TEXT,
    token_sha256 TEXT
);

CREATE TABLE erasures (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    remote TEXT NOT NULL,
    mirror_retired INTEGER NOT NULL DEFAULT 0,
    home TEXT NOT NULL DEFAULT ''
);

CREATE TABLE hidden (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    stored INTEGER,
    member INTEGER
);

CREATE TABLE backlogs (
    branch INTEGER NOT NULL,
    target TEXT NOT NULL,
    cost INTEGER NOT NULL,
    PRIMARY KEY (branch, target)
) WITHOUT ROWID;

CREATE TABLE feed (
    id INTEGER PRIMARY KEY,
    member INTEGER NOT NULL,
    branch INTEGER,
    notice TEXT,
    posted_at REAL NOT NULL
);

ALTER TABLE folders ADD home TEXT NOT NULL DEFAULT '';
CREATE VIEW homes AS SELECT '' AS home;
