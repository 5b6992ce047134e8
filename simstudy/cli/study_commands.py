"""What the commands that run a study's code do, as text for it to print."""

import contextlib
import shlex
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.cli.values import Kind, import_measures, read_value
from simstudy.contract import InputError
from simstudy.engine.processes import output_to_stderr
from simstudy.engine.progress import Progress
from simstudy.measures.options import OneMeasure
from simstudy.report.best import best_table
from simstudy.report.digits import rounded_alike, supported_decimals
from simstudy.report.labels import (
    labelled,
)
from simstudy.simulating.precision import find_measure_of_a_cell
from simstudy.simulating.provenance import replay_command
from simstudy.simulating.replaying import replay
from simstudy.simulating.requests import resolve
from simstudy.simulating.results import Results
from simstudy.simulating.running import run_study
from simstudy.study.grammar import split_list, split_words
from simstudy.study.model import Study
from simstudy.study.overrides import parse_overrides
from simstudy.study.signature import conform
from simstudy.study.values import label
from simstudy.tables import write_table

_VALUES_SHOWN = 12
_CAUSES_SHOWN = 10
_LIST_HEADINGS = {"study": "Studies", "scenario": "Scenarios", "estimator": "Estimators, with their options in a study"}
_OPTIONS_HEADINGS = {
    "study": "Grid",
    "scenario": "Options",
    "estimator": "Options in a study (fit uses only the covariates that you name)",
}


@output_to_stderr()
def run_command(source: str, words: Iterable[str], form: str) -> tuple[str, bool]:
    """The tables to print, and whether the published figures agree."""
    words = list(words)
    study = resolve(source, overrides=words)
    measures = _measures(study)
    # Measures that are typed come before the table that the study would print of its own accord.
    is_asked = bool(parse_overrides(words).get("measures"))
    is_own_table = form not in ("csv", "json") and not is_asked
    design = study.design
    progress = _announce(study)
    output = study.settings.output or str(Path("results", design.name))
    results = run_study(study, output, progress)
    if results is None:
        return "", True
    for line in (*incident_lines(results, output), f"Results are in {output}"):
        progress.say(line)
    for figure in study.settings.figures:
        try:
            path = Path(output, figure.get("output") or f"{figure['kind']}.png")
            options: dict[str, Any] = figure | {"output": path}
            results.plot(**options)
            progress.say(f"Wrote {path}")
        except InputError as error:  # overrides may have left too little for it
            progress.say(f"No {figure['kind']} figure: {error}")
    if design.ranges:
        progress.say(f"To see what matters and where each estimator fails: simstudy explain {shlex.quote(output)}")
    elif any(figure["kind"] == "best_map" for figure in study.settings.figures) and is_own_table:
        with labelled(design.labels):
            return best_table(results.summary(elements=False), design.level).write(form), True
    comparison = results.comparison
    if comparison and not comparison.figures.empty and is_own_table:
        return comparison.write(form), comparison.agrees
    if comparison:
        for line in comparison.verdict():
            progress.say(line)
    shown = measures if is_asked or is_own_table else []
    return _printed(results, form, shown), comparison is None or comparison.agrees


@output_to_stderr()
def check_command(source: str, words: Iterable[str], form: str) -> tuple[str, bool]:
    """The table to print, and whether the study passed."""
    from simstudy.simulating.checking import check_study

    study = resolve(source, overrides=words)
    _measures(study)
    progress = _announce(study)
    found = check_study(study)
    projection = (
        f"Projected{', at the most' if study.design.precision else ''}: {_duration(found.seconds)} of computing on "
        f"{_count(found.workers, 'worker')}, and {max(found.bytes / 1e6, 0.1):,.1f} MB of disk."
    )
    fitting = max(0.0, 1 - found.scenario_share - found.engine_share)
    division = (
        f"A replication takes {1000 * found.replication_seconds:,.3f} ms: {found.scenario_share:.0%} in the scenario, "
        f"{fitting:.0%} in the estimators and {found.engine_share:.0%} in the engine."
    )
    for line in found.problems:
        progress.say(line)
    if form in ("csv", "json"):  # These formats leave out a table's notes.
        progress.say(division)
        progress.say(projection)
    notes = [division, projection, f"{_count(len(found.problems), 'problem')} found."]
    return write_table(found.trials, form, notes=notes), not found.problems


def replay_from_words(folder: str, words: Iterable[str], pdb: bool, save: str | None, form: str) -> str:
    given = split_words(words)
    if "replication" not in given:
        raise InputError("replay needs replication=NUMBER, counting from 1.")
    number = read_value(given.pop("replication"), Kind.VALUE)
    names = given.pop("estimators", given.pop("estimator", ""))
    with contextlib.nullcontext() if pdb else output_to_stderr():  # the debugger talks on standard output
        replayed = replay(folder, number, given, estimators=split_list(names), pdb=pdb, save=save)
    extras = replayed.fits.set_index("estimator").iloc[:, replayed.fits.columns.get_loc("message") + 1 :]
    rows = replayed.estimates.join(extras, on="estimator")
    if form not in ("csv", "json"):
        rows = rows.loc[:, "estimator":].replace("", None).dropna(axis="columns", how="all")
    return write_table(rows, form)


@output_to_stderr()
def solve_command(source: str, words: Iterable[str], form: str) -> str:
    from simstudy.simulating.solving import solve

    given = split_words(words)
    if "measures" in given and "measure" not in given:
        given["measure"] = given.pop("measures")
    for key in ("parameter", "between", "measure", "target"):
        if key not in given:
            raise InputError(f"solve needs {key}=, as in: parameter=n between=10,200 measure=power target=0.8")
    arguments: dict[str, Any] = {key: given.pop(key) for key in ("parameter", "measure", "estimand") if key in given}
    arguments |= {key: read_value(given.pop(key), Kind.VALUE) for key in ("target", "whole") if key in given}
    if "whole" in arguments:
        arguments["whole"] = conform(arguments["whole"], bool, "whole")
    arguments["between"] = read_value(given.pop("between"), Kind.NUMBERS)
    table = solve(source, overrides=[f"{key}={text}" for key, text in given.items()], **arguments)
    if form not in ("csv", "json"):
        decimals = supported_decimals(table["value"], (table["upper"] - table["lower"]) / 4)
        ends = ["value", "lower", "upper"]
        texts = [rounded_alike(row, decimals) for row in table[ends].to_numpy(float).tolist()]
        table[ends] = pd.DataFrame(texts, table.index, ends)
    note = "{measure} reaches {target:g} at value; lower and upper bound its Monte Carlo error.".format(**arguments)
    return write_table(table, form, notes=[note])


def merge_command(words: Iterable[str], form: str) -> str:
    from simstudy.simulating.housekeeping import merge

    output = split_words(word for word in words if word.startswith("output=")).get("output")
    results = merge([word for word in words if not word.startswith("output=")], output)
    print(f"Results are in {output or results.path}", file=sys.stderr)
    return _printed(results, form, [])


def list_command(form: str, name: str | None = None) -> str:
    from simstudy.simulating.bundled import entries

    found = entries(name)
    if name and form == "text":
        pages = []
        for entry in found:
            text = textwrap.fill(entry.text, 100) if entry.kind == "study" else entry.text
            heading = _OPTIONS_HEADINGS[entry.kind]
            options = "".join(f"  {option}\n" for option in entry.options or ["none"])
            pages.append(f"{entry.name} ({entry.kind}, from {entry.pack})\n\n{text}\n\n{heading}:\n{options}")
        return "\n".join(pages)
    table = pd.DataFrame(
        [(e.kind, e.name, e.text if name else e.text.partition("\n")[0], " ".join(e.options)) for e in found],
        columns=["kind", "name", "description", "parameters"],
    )
    if form != "text":
        return write_table(table, form)
    lines = []
    for kind, rows in table.groupby("kind", sort=False):
        lines.append(_LIST_HEADINGS[str(kind)])
        for entry_name, *texts in rows[["name", "description", "parameters"]].to_numpy():
            lines.append(f"  {entry_name}")
            lines += [textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6) for text in texts]
        lines.append("")
    return "\n".join(lines)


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
    if len(failures := results.failures):
        lines.append(f"To see the first of these again: {replay_command(folder, failures.to_dict('records')[0])}")
        lines.append("To fit them all again, add retry=true.")
    return lines


def _measures(study: Study) -> list[OneMeasure]:
    """Those to print, checked before any fit is made."""
    measures = import_measures(study.settings.measures, study.settings.modules)
    for name in measures:
        if isinstance(name, str):
            find_measure_of_a_cell(name)
    return measures


def _printed(results: Results, form: str, measures: list[OneMeasure]) -> str:
    if form in ("csv", "json"):
        return write_table(results.summary(measures or None), form)
    return results._overview(measures).write(form)


def _announce(study: Study) -> Progress:
    """Each axis as it was expanded, since range() leaves out its end."""
    design = study.design
    progress = Progress(design.name)
    for name, values in study.axes.items():
        shown = [label(value) for value in values]
        if len(shown) > _VALUES_SHOWN:
            shown[_VALUES_SHOWN - 2 : -1] = [f"... ({len(values):,} values) ..."]
        progress.say(f"{name}: {', '.join(shown)}")
    for name, scattered in design.ranges.items():
        progress.say(f"{name}: {scattered}")
    progress.say(
        f"{design.name}: {_count(len(design.cells), 'cell')}, {_count(len(design.estimator_keys), 'estimator')}, "
        f"{'up to ' if design.precision else ''}{_count(design.replications, 'replication')}"
    )
    return progress


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds > 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:,.1f} s"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
