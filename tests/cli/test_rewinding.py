def test_rewind_says_what_it_changes_and_the_printed_command_goes_on(outlast):
    outlast("run app.py:edit --id r")
    foreseen = outlast("rewind r 1 --dry-run --json").json
    assert foreseen["files"] == [{"path": "new.txt", "change": "deleted"}]
    assert outlast.state("r")["status"] == "done"

    assert "new.txt" in outlast("rewind r 1 --note", "try again").out
    state = outlast.state("r")
    assert (state["notes"], state["workspace"]["files"]) == (["try again"], 1)
    assert outlast("diff r 2 3 --json").json["files"] == foreseen["files"]
    assert outlast(state["next"]).json == "edited"


def test_rewind_names_the_effects_that_it_cannot_take_back(outlast):
    outlast("run app.py:mail --id r")
    assert "send" in outlast("rewind r 0").out.partition("Effects that stay")[2]


def test_a_fork_is_queued_under_its_own_id(outlast):
    outlast("run app.py:edit --id r")
    assert outlast("fork r 1 --id copy --json").json["status"] == "queued"
    assert outlast("run app.py:edit --id copy").json == "edited"
    outlast("fork r 9 --id other").refused("checkpoints 0 to 2")


def test_a_paused_run_exits_3_until_it_is_resumed(outlast):
    outlast("run app.py:edit --id r --detach")
    assert outlast("pause r --json").json["next"] == "outlast resume r"
    outlast("run app.py:edit --id r").refused("paused", "outlast resume r", code=3)
    outlast("resume r")
    assert outlast("run app.py:edit --id r").json == "edited"


def test_a_dry_run_warns_of_any_run_that_can_go_on_and_makes_no_fork(outlast):
    outlast("run app.py:mail --id r --detach")
    assert "both can pay" in outlast("fork r 0 --id copy --dry-run").err

    outlast("run app.py:mail --id r")
    foreseen = outlast("fork r 0 --id copy --dry-run")

    assert ("send" in foreseen.out, foreseen.err) == (True, "")
    assert outlast("show copy").code != 0
