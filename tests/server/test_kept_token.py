from outlast.server.kept_token import FILE, kept_token


def test_it_is_kept_where_only_its_owner_reads_it_until_the_file_is_deleted(tmp_path):
    work = tmp_path / "work"
    assert kept_token(work, "first") == "first"
    assert (kept_token(work, "second"), (work / FILE).stat().st_mode & 0o777) == ("first", 0o600)
    (work / FILE).unlink()
    assert kept_token(work, "third") == "third"


def test_one_that_others_could_read_is_not_used(tmp_path):
    kept_token(tmp_path, "first")
    (tmp_path / FILE).chmod(0o644)
    assert kept_token(tmp_path, "second") == "second"


def test_a_server_that_can_keep_none_still_has_one(tmp_path):
    (file := tmp_path / "file").touch()
    assert kept_token(file, "first") == "first"
