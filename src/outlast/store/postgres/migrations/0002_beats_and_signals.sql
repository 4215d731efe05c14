-- SQLite's script says what the changes that it shares with this one are for.

ALTER TABLE workers ADD COLUMN beat BIGINT;
UPDATE workers SET beat = 0;

CREATE FUNCTION refuse_old_worker() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a newer release of outlast has upgraded it, so upgrade this worker';
END
$$;

CREATE TRIGGER refuse_old_workers BEFORE INSERT ON workers FOR EACH ROW
WHEN (NEW.beat IS NULL) EXECUTE FUNCTION refuse_old_worker();

ALTER TABLE runs ADD COLUMN awaited_signals TEXT;
ALTER TABLE runs ADD COLUMN announces BOOLEAN NOT NULL DEFAULT false;

UPDATE runs SET token = NULL WHERE token IS NOT NULL;
UPDATE runs SET awaited_signals = ''
WHERE status IN ('queued', 'paused', 'parked', 'failed') AND NOT needs_person;

-- Nobody polls while LISTEN works, so these are announced too.
CREATE TRIGGER worker_added AFTER INSERT ON workers FOR EACH ROW EXECUTE FUNCTION wake_workers();
CREATE TRIGGER run_removed AFTER DELETE ON runs EXECUTE FUNCTION wake_workers();

-- Whoever follows a run's log sets `announces`. The next commit notifies, and clears it, so a
-- commit that nobody waits for takes no notification's lock, even after a follower has died.
CREATE FUNCTION announce_entries() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    NOTIFY outlast_entries;
    NEW.announces = false;
    RETURN NEW;
END
$$;

CREATE TRIGGER entries_added BEFORE UPDATE OF seq ON runs FOR EACH ROW
WHEN (OLD.announces) EXECUTE FUNCTION announce_entries();
