-- A run's journal is the truth about it. Its row here holds the lease, and repeats the little
-- that is needed to list and claim runs without reading their journals.
CREATE TABLE runs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    task TEXT NOT NULL,
    parent TEXT,
    status TEXT NOT NULL,
    reason TEXT,
    wake_at REAL,  -- when a worker should take it: set while it is queued, or waits for a time
    deadline REAL,
    crashes INTEGER NOT NULL DEFAULT 0,
    needs_person INTEGER NOT NULL DEFAULT 0,
    worker TEXT,
    token TEXT,
    seq INTEGER NOT NULL,
    checkpoint INTEGER NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL
) STRICT;

CREATE INDEX runs_by_worker ON runs (worker) WHERE worker IS NOT NULL;
CREATE INDEX runs_by_wake_at ON runs (task, wake_at) WHERE wake_at IS NOT NULL AND worker IS NULL;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_need ON runs (key) WHERE needs_person;
CREATE INDEX runs_by_reason ON runs (reason) WHERE status = 'parked';

CREATE TABLE journal (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    call INTEGER,
    checkpoint INTEGER,
    snapshot BLOB,
    signal_key TEXT,
    checksum INTEGER NOT NULL,
    meta BLOB NOT NULL,
    value BLOB,
    UNIQUE (run, seq)
) STRICT;

CREATE INDEX journal_by_signal_key ON journal (run, signal_key) WHERE signal_key IS NOT NULL;
CREATE INDEX journal_by_turning_point ON journal (run, seq) WHERE kind IN ('continued', 'rewound');

-- A snapshot that this column names is whole, and `gc` keeps it. Pruning clears the column.
CREATE INDEX journal_by_snapshot ON journal (snapshot, run) WHERE snapshot IS NOT NULL;

-- The way into the journal for a lease's holder. It checks the lease and moves the run on, so most
-- commits are one statement, and the writer waits for the GIL once in place of four times.
CREATE VIEW leased_journal AS
SELECT NULL AS token, run, seq, time, kind, name, call, checkpoint, snapshot, signal_key, checksum,
       meta, value
FROM journal;

CREATE TRIGGER follow_on INSTEAD OF INSERT ON leased_journal BEGIN
    UPDATE runs SET seq = new.seq, checkpoint = coalesce(new.checkpoint, checkpoint),
                    updated_at = new.time
    WHERE key = new.run AND token = new.token AND seq = new.seq - 1 AND +worker IS NOT NULL;
    SELECT RAISE(ROLLBACK, 'out of date') WHERE changes() = 0;
    INSERT INTO journal (
        run, seq, time, kind, name, call, checkpoint, snapshot, signal_key, checksum, meta, value
    )
    VALUES (
        new.run, new.seq, new.time, new.kind, new.name, new.call, new.checkpoint, new.snapshot,
        new.signal_key, new.checksum, new.meta, new.value
    );
END;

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
    signal_key TEXT,
    value BLOB
) STRICT;

CREATE INDEX inbox_by_run ON inbox (run, key);
CREATE INDEX inbox_by_signal_key ON inbox (run, signal_key) WHERE signal_key IS NOT NULL;

-- What each worker is ready to execute: any run of a task, or one run and its descendants.
CREATE TABLE offers (
    worker TEXT NOT NULL,
    offer TEXT NOT NULL,
    task TEXT,
    family TEXT
) STRICT;

CREATE INDEX offers_by_worker ON offers (worker, offer);

-- What a run and its descendants have spent, beside the run's budget.
CREATE TABLE spending (
    run INTEGER NOT NULL,
    unit TEXT NOT NULL,
    spent REAL NOT NULL,
    budget REAL,
    PRIMARY KEY (run, unit)
) STRICT, WITHOUT ROWID;

CREATE TABLE facts (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (namespace, key)
) STRICT;

CREATE VIRTUAL TABLE facts_text USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2'
);

-- A framework's saved states. What a reader sees is the layer `head`, and those beneath it.
CREATE TABLE threads (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    epoch INTEGER NOT NULL,  -- counts the changes of `head`
    head INTEGER
) STRICT;

-- A layer shows its parent's notes up to the key `last` and the position `cut`.
CREATE TABLE thread_layers (
    key INTEGER PRIMARY KEY,
    thread INTEGER NOT NULL,
    id INTEGER NOT NULL,
    parent INTEGER,
    last INTEGER NOT NULL,
    cut INTEGER NOT NULL,
    run INTEGER,
    visit INTEGER,
    since INTEGER NOT NULL,
    UNIQUE (thread, id)
) STRICT;

CREATE INDEX thread_layers_by_run ON thread_layers (run) WHERE run IS NOT NULL;

CREATE TABLE thread_notes (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    thread INTEGER NOT NULL,
    layer INTEGER NOT NULL,
    space TEXT NOT NULL,
    id TEXT NOT NULL,
    main INTEGER NOT NULL,
    position INTEGER NOT NULL,
    label TEXT,
    data BLOB NOT NULL
) STRICT;

CREATE INDEX thread_notes_by_id ON thread_notes (thread, space, id);
CREATE INDEX thread_notes_by_label ON thread_notes (label) WHERE label IS NOT NULL;

CREATE TABLE thread_pieces (
    thread INTEGER NOT NULL,
    digest BLOB NOT NULL,
    layer INTEGER NOT NULL,
    base BLOB,
    data BLOB NOT NULL,
    UNIQUE (thread, digest, layer)
) STRICT;

-- A commit that comes late with one of these is refused.
CREATE TABLE dropped_packs (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
