"""A drill's failures in words."""

from outlast.drill.results import DrillReport, Trial, failures

MOST_SHOWN = 5


def describe(trial: Trial) -> str:
    problems = trial.problems or ["The run had to ask, which --strict does not allow."]
    lines = [*problems, *(f"Likely cause: {advice}" for advice in trial.advice)]
    return "\n".join([*lines, f"Repeat it: {trial.repeat}"])


def describe_failures(report: DrillReport) -> str:
    """One trial for each kind of failure, since one fault usually fails many."""
    kinds: dict[tuple[str, ...], list[Trial]] = {}
    failed = failures(report)
    for trial in failed:
        kinds.setdefault(tuple(trial.advice or trial.problems), []).append(trial)
    parts = [f"{len(failed)} of {len(report.trials)} trials failed."]
    for first, *rest in [*kinds.values()][:MOST_SHOWN]:
        more = f" (and {len(rest)} more like it)" if rest else ""
        body = describe(first).replace("\n", "\n  ")
        parts.append(f"{first.scenario} at {first.boundary}{more}:\n  {body}")
    return "\n\n".join(parts)
