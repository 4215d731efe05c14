from unittest import SkipTest

import pytest

from outlast.sandbox import sandbox_problem
from tests.support import servers, skips


def test_one_line_names_each_missing_program_once_and_how_to_get_it(monkeypatch):
    monkeypatch.setattr(servers, "find", lambda _: None)
    monkeypatch.setenv("PATH", "")
    reasons = [sandbox_problem(), "network namespaces need root"]
    for name in "pgbouncer", "minio", "minio":
        with pytest.raises(SkipTest) as skipped:
            servers.program(name)
        reasons.append(f"Skipped: {skipped.value}")

    assert skips.summary(reasons) == (
        "Skipped 5 of the tests: network namespaces need root; "
        "no bubblewrap (install micromamba, or apt install bubblewrap); "
        "no MinIO (install micromamba); no PgBouncer (apt install pgbouncer)."
    )
