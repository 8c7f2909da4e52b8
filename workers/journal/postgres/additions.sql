-- What PostgreSQL needs beside ../schema.sql. SQLite has files for the same purposes.

-- One row.
CREATE TABLE journal (
    format BIGINT NOT NULL,
    lineage TEXT NOT NULL,                 -- changes with a restore, or the promotion of a standby
    moved_from TEXT                        -- the home whose SQLite journal it began as
);

-- Each state directory's latest processes. Times are the database's own.
CREATE TABLE members (
    id BIGINT PRIMARY KEY,
    home TEXT NOT NULL,
    seen_at TIMESTAMPTZ NOT NULL,
    has_left BOOLEAN NOT NULL DEFAULT false
);

-- Those of the members. Not a view: pg_dump leaves a pooled connection unable to read one.
CREATE TABLE homes (home TEXT PRIMARY KEY);

-- Uncompressed, since it is soon deleted, and so that a part can be read by itself.
ALTER TABLE edits ALTER content SET STORAGE EXTERNAL;
