"""What each command does, as text for it to print."""

from collections.abc import Iterable
from pathlib import Path

from simstudy.api.requests import resolve
from simstudy.api.results import Results
from simstudy.api.running import run_study
from simstudy.engine.progress import Progress
from simstudy.report.layout import overview
from simstudy.study.values import label
from simstudy.tables import write_table

_VALUES_SHOWN = 12
_CAUSES_SHOWN = 10


def run_command(source: str, words: Iterable[str], form: str) -> tuple[str, bool]:
    """The tables to print, and whether the published figures agree."""
    study = resolve(source, overrides=words)
    design, progress = study.design, Progress(study.design.name)
    for name, values in study.axes.items():
        shown = [label(value) for value in values]
        if len(shown) > _VALUES_SHOWN:
            shown[_VALUES_SHOWN - 2 : -1] = [f"... ({len(values):,} values) ..."]
        progress.say(f"{name}: {', '.join(shown)}")
    progress.say(
        f"{design.name}: {_count(len(design.cells), 'cell')}, {_count(len(design.estimator_keys), 'estimator')}, "
        f"{'up to ' if design.precision else ''}{_count(design.replications, 'replication')}"
    )
    output = study.settings.output or str(Path("results", design.name))
    results = run_study(study, output, progress)
    if results is None:
        return "", True
    for line in (*incident_lines(results, output), f"Results are in {output}"):
        progress.say(line)
    comparison = results.comparison
    if comparison and not comparison.figures.empty and form not in ("csv", "json"):
        return comparison.write(form), comparison.agrees
    for line in comparison.verdict() if comparison else ():
        progress.say(line)
    summary = results.summary()
    text = write_table(summary, form) if form in ("csv", "json") else overview(summary).write(form)
    return text, comparison is None or comparison.agrees


def incident_lines(results: Results, folder: str) -> list[str]:
    """Failures and warnings by cause."""
    lines = []
    for heading, table in (("Failed fits", results.failures), ("Fits with warnings", results.warnings)):
        lines += [f"{heading}, by cause:"] if len(table) else []
        for incident in table.head(_CAUSES_SHOWN).to_dict("records"):
            status = f" ({incident['status']})" if "status" in incident else ""
            lines.append(f"{incident['fits']:>9,}  {incident['estimator']}{status}: {incident['message']}")
        if len(table) > _CAUSES_SHOWN:
            lines.append(f"{'':>9}  and more causes, in the message column of estimates.parquet")
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
