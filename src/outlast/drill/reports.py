"""Formats the recovery report as text, JSON, JUnit XML or HTML, escaping what a task wrote."""

import html
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from statistics import median
from string import Template
from xml.etree import ElementTree

from outlast._text import count, table, visible
from outlast.drill.results import DrillReport, Trial, fails, failures

MAX_REMARKS = 10
MAX_FAILURE_KINDS = 5
OUTCOMES = ("resumed", "asked", "failed")


def as_json(report: DrillReport) -> str:
    # Pydantic's own encoder refuses lone surrogates.
    return visible(json.dumps(report.model_dump(), ensure_ascii=False, indent=2))


def as_text(report: DrillReport) -> str:
    """Format the report with one row for each scenario, so that it stays short."""
    parts = [table(_summary(report))]
    parts += [_list(title, lines) for title, lines in _remarks(report).items()]
    if failures(report):
        parts.append(describe_failures(report))
    return visible("\n\n".join([*parts, f"{_verdict(report)} {_totals(report)}"]))


def as_junit(report: DrillReport) -> str:
    totals = {
        "name": visible(f"outlast drill {report.task}"),
        "tests": str(len(report.trials)),
        "failures": str(len(failures(report))),
        "errors": "0",
        "time": str(report.seconds),
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped="0")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in [("seed", str(report.seed)), *(("ignored", i) for i in report.ignored)]:
        ElementTree.SubElement(properties, "property", name=name, value=visible(value))
    suite.extend([_test_case(report, trial) for trial in report.trials])
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}'


def as_html(report: DrillReport) -> str:
    page = Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    remarks = (f"<h2>{title}</h2>\n{_bullets(lines)}" for title, lines in _remarks(report).items())
    return page.substitute(
        task=_escape(report.task),
        outcome="resumed" if report.passed else "failed",
        verdict=_escape(_verdict(report)),
        extent=_escape(_totals(report)),
        summary=_summary_table(report),
        remarks="\n".join(remarks),
        grid=_grid(report),
        details=_details(report),
    ).rstrip()


def _describe(trial: Trial) -> str:
    problems = trial.problems or ["The run had to ask, which --strict does not allow."]
    lines = [*problems, *(f"Likely cause: {advice}" for advice in trial.advice)]
    return "\n".join([*lines, f"Repeat it: {trial.repeat}"])


def describe_failures(report: DrillReport) -> str:
    """Describe one trial for each kind of failure, since one fault usually fails many."""
    kinds: dict[tuple[str, ...], list[Trial]] = {}
    failed = failures(report)
    for trial in failed:
        kinds.setdefault(tuple(trial.advice or trial.problems), []).append(trial)
    parts = [f"{len(failed)} of {len(report.trials)} trials failed."]
    for first, *rest in [*kinds.values()][:MAX_FAILURE_KINDS]:
        more = f" (and {len(rest)} more like it)" if rest else ""
        body = _describe(first).replace("\n", "\n  ")
        parts.append(f"{_title(first)}{more}:\n  {body}")
    return "\n\n".join(parts)


def _escape(text: object) -> str:
    return html.escape(visible(str(text)))


def _verdict(report: DrillReport) -> str:
    return f"{report.task} {'passed' if report.passed else 'failed'} the drill."


def _totals(report: DrillReport) -> str:
    trials = count(len(report.trials), "trial")
    boundaries = count(len({t.boundary for t in report.trials}), "boundary", "boundaries")
    return f"{trials} at {boundaries} took {report.seconds:.1f} s, with seed {report.seed}."


def _by_scenario(report: DrillReport) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in report.trials:
        groups.setdefault(trial.scenario, []).append(trial)
    return groups


def _summary(report: DrillReport) -> list[list[object]]:
    rows: list[list[object]] = [["scenario", "trials", *OUTCOMES, "median restart", "most redone"]]
    for scenario, trials in _by_scenario(report).items():
        outcomes = Counter[str](trial.outcome for trial in trials)
        # A run that finished as its worker drained was never restarted.
        delays = [trial.restart_delay_s for trial in trials if trial.restart_delay_s]
        restart = f"{median(delays):.2f} s" if delays else "-"
        redone = f"{max(trial.redone_s for trial in trials):.2f} s"
        rows.append([scenario, len(trials), *(outcomes[o] for o in OUTCOMES), restart, redone])
    return rows


def _remarks(report: DrillReport) -> dict[str, list[str]]:
    """Return what the reader should know besides the failures, by heading."""
    asked = [trial for trial in report.trials if trial.outcome == "asked" and not report.strict]
    remarks = {
        "Asked, which is safe but fails under --strict": _grouped(asked, lambda t: t.advice),
        "Notes": _grouped(report.trials, lambda trial: trial.notes),
        "Ignored, since two clean runs differ there": report.ignored,
    }
    return {title: lines for title, lines in remarks.items() if lines}


def _grouped(trials: list[Trial], texts: Callable[[Trial], list[str]]) -> list[str]:
    """Return each distinct text once, with the first trial that has it and a count of the rest."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        for text in dict.fromkeys(texts(trial)):
            groups.setdefault(text, []).append(trial)
    return [
        f"{_title(first)}{f' (and {len(rest)} more)' if rest else ''}: {text}"
        for text, (first, *rest) in groups.items()
    ]


def _title(trial: Trial) -> str:
    return f"{trial.scenario} at {trial.boundary}"


def _list(title: str, lines: list[str]) -> str:
    shown = lines[:MAX_REMARKS]
    if rest := lines[MAX_REMARKS:]:
        shown.append(f"And {len(rest):,} more, which --report has.")
    return "\n  ".join([f"{title}:", *shown])


def _measurements(trial: Trial) -> str:
    if trial.checkpoint is None:
        return "It was not stopped."
    by = f" by {trial.signal}" if trial.signal else ""
    words = f"Stopped{by} at checkpoint {trial.checkpoint}, with {trial.progress:.0%} of calls kept"
    if trial.restart_delay_s:
        words += f". Restarted in {trial.restart_delay_s:.2f} s, and redid {trial.redone_s:.2f} s"
    return f"{words}. First action: {trial.first_action}." if trial.first_action else f"{words}."


def _test_case(report: DrillReport, trial: Trial) -> ElementTree.Element:
    group = visible(f"{report.task}.{trial.scenario}")
    case = ElementTree.Element("testcase", classname=group, name=visible(trial.boundary))
    if fails(trial, report.strict):
        words = visible(_describe(trial))
        headline = words.partition("\n")[0]
        ElementTree.SubElement(case, "failure", message=headline, type=trial.outcome).text = words
    lines = [f"Outcome: {trial.outcome}.", _measurements(trial), *trial.notes]
    ElementTree.SubElement(case, "system-out").text = visible("\n".join(lines))
    return case


def _bullets(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{_escape(line)}</li>' for line in lines)}</ul>"


def _table(kind: str, headings: Sequence[object], rows: Iterable[tuple[object, str]]) -> str:
    """Build an HTML table. Each row is its heading, as text, and its cells, as HTML."""
    head = "".join(f'<th scope="col">{_escape(heading)}</th>' for heading in headings)
    body = "\n".join(f'<tr><th scope="row">{_escape(name)}</th>{row}</tr>' for name, row in rows)
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>'


def _summary_table(report: DrillReport) -> str:
    headings, *rows = _summary(report)
    cells = ((name, "".join(f"<td>{_escape(cell)}</td>" for cell in row)) for name, *row in rows)
    return _table("summary", headings, cells)


def _grid(report: DrillReport) -> str:
    scenarios = [*_by_scenario(report)]
    rows: dict[str, dict[str, str]] = {}
    for number, trial in enumerate(report.trials):
        row = rows.setdefault(trial.boundary, dict.fromkeys(scenarios, "<td></td>"))
        words = f"{trial.outcome}{'*' if trial.notes else ''}"
        link = f'<a href="#trial-{number}">{words}</a>' if _has_details(trial) else words
        row[trial.scenario] = (
            f'<td class="{trial.outcome}" title="{_escape(_measurements(trial))}">{link}</td>'
        )
    cells = ((boundary, "".join(row.values())) for boundary, row in rows.items())
    return _table("grid", ["boundary", *scenarios], cells)


def _has_details(trial: Trial) -> bool:
    return trial.outcome != "resumed" or bool(trial.notes)


def _details(report: DrillReport) -> str:
    shown = [(number, trial) for number, trial in enumerate(report.trials) if _has_details(trial)]
    shown.sort(key=lambda pair: not fails(pair[1], report.strict))
    cards = [_card(number, trial) for number, trial in shown]
    return "\n".join(["<h2>Details</h2>", *cards]) if cards else ""


def _card(number: int, trial: Trial) -> str:
    label = "Likely cause" if trial.outcome == "failed" else "Advice"
    lines = [*trial.problems, *trial.notes]
    parts = [
        f'<h3><span class="{trial.outcome}">{trial.outcome}</span> {_escape(_title(trial))}</h3>',
        f'<p class="quiet">{_escape(_measurements(trial))}</p>',
        _bullets(lines) if lines else "",
        *(f"<p><b>{label}:</b> {_escape(advice)}</p>" for advice in trial.advice),
        f"<pre>{_escape(trial.repeat)}</pre>",
    ]
    return f'<section id="trial-{number}">{"".join(parts)}</section>'
