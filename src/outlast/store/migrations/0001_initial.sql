-- A run's journal is the truth about it. Its row here holds the lease, and repeats the little
-- that is needed to list and claim runs without reading their journals.
CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    task TEXT NOT NULL,
    parent TEXT,
    status TEXT NOT NULL,
    reason TEXT,
    wake_at REAL,
    worker TEXT,
    token TEXT,
    seq INTEGER NOT NULL,
    checkpoint INTEGER NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL
) STRICT;

CREATE INDEX runs_by_worker ON runs (worker) WHERE worker IS NOT NULL;

CREATE TABLE journal (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    call INTEGER,
    checkpoint INTEGER,
    snapshot BLOB,
    checksum INTEGER NOT NULL,
    meta BLOB NOT NULL,
    value BLOB,
    UNIQUE (run, seq)
) STRICT;

-- A snapshot that this column names is whole, and `gc` keeps it. Pruning clears the column.
CREATE INDEX journal_by_snapshot ON journal (snapshot, run) WHERE snapshot IS NOT NULL;

-- One heartbeat renews every lease that its worker holds.
CREATE TABLE workers (
    id TEXT PRIMARY KEY,
    seen_at REAL NOT NULL,
    lease REAL NOT NULL
) STRICT;

-- A blob is named by the BLAKE3 hash of its bytes. Its zstd frame is either here, in `frame`,
-- or in a pack that was durable before this row was written.
CREATE TABLE blobs (
    key INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    pack TEXT,
    start INTEGER,
    length INTEGER NOT NULL,
    frame BLOB,
    CHECK ((pack IS NULL) = (start IS NULL) AND (pack IS NULL) != (frame IS NULL))
) STRICT;

CREATE INDEX blobs_by_pack ON blobs (pack) WHERE pack IS NOT NULL;

-- Only a lease's holder appends to a journal. Everyone else leaves a request here, and the commit
-- that answers it removes it.
CREATE TABLE inbox (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    verb TEXT NOT NULL,
    arguments BLOB NOT NULL,
    value BLOB
) STRICT;

CREATE INDEX inbox_by_run ON inbox (run, key);
