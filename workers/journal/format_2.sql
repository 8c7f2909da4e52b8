-- From format 1 to format 2. schema.sql explains each column.
ALTER TABLE branches ADD suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD restored_through INTEGER NOT NULL DEFAULT 0;
ALTER TABLE targets ADD since INTEGER NOT NULL DEFAULT 0;
ALTER TABLE attempts ADD answered INTEGER NOT NULL DEFAULT 0;
ALTER TABLE refused ADD expect TEXT;
ALTER TABLE edits DROP receipt;
ALTER TABLE edits ADD expect TEXT;
CREATE INDEX edits_by_path ON edits (path);
CREATE INDEX refused_by_policy ON refused (policy, id);
CREATE INDEX policies_by_target ON policies (target);

ALTER TABLE receipts ADD flags INTEGER NOT NULL DEFAULT 0;
ALTER TABLE receipts RENAME tag TO public_id;
UPDATE receipts SET public_id = id || '-' || public_id;
CREATE UNIQUE INDEX receipts_by_public_id ON receipts (public_id);
DROP INDEX open_receipts;
CREATE INDEX open_receipts ON receipts (branch, last) WHERE settled_at IS NULL;
CREATE INDEX open_prunes ON receipts (branch) WHERE settled_at IS NULL AND prune;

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

CREATE TABLE copies (
    branch INTEGER NOT NULL,
    path BLOB NOT NULL,
    copy BLOB NOT NULL,
    writer TEXT,
    UNIQUE (branch, path, copy)
);

CREATE TABLE hidden (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    stored INTEGER
);
