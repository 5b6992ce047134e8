"""The comparison with published figures that a study's ``published`` key asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.measures.catalogue import MEASURES
from simstudy.measures.published import compare, read_published
from simstudy.measures.rounding import without_noise
from simstudy.measures.summary import SUMMARY_COLUMNS
from simstudy.naming import EXTRA_PREFIX
from simstudy.report.labels import (
    labelled,
)
from simstudy.report.layout import Table
from simstudy.report.published import published_tables, verdict
from simstudy.store.parquet import column_names
from simstudy.study.design import Design
from simstudy.study.settings import Published, read_settings
from simstudy.study.values import label
from simstudy.study.yaml_text import read_yaml
from simstudy.tables import read_table, write_table


@dataclass(frozen=True)
class Comparison:
    figures: pd.DataFrame  # a row for each published figure that lies inside the run
    skipped: int  # published rows that do not
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def agrees(self) -> bool:
        """Whether every figure agrees, or is marked as an erratum."""
        return self.figures.empty or bool((self.figures["agrees"] | self.figures["erratum"]).all())

    def tables(self) -> list[Table]:
        with labelled(self.labels):
            return [] if self.figures.empty else published_tables(self.figures)

    def verdict(self) -> list[str]:
        if self.figures.empty:
            return [f"All {self.skipped} published rows lie outside this run, so none is compared."]
        with labelled(self.labels):
            return verdict(self.figures, self.skipped)

    def write(self, form: str = "text") -> str:
        if form in ("csv", "json"):
            return write_table(self.figures, form)
        prefix = "% " if form == "latex" else ""
        return "\n".join(
            [
                *(table.write(form) for table in self.tables()),
                *(f"{prefix}{line}\n" for line in self.verdict()),
            ]
        )

    def __repr__(self) -> str:
        return self.write()


class Publication:
    """Read before the run, so that a mistake in the file costs no work."""

    def __init__(self, settings: Published, design: Design) -> None:
        self.settings = settings
        columns = column_names(design, SUMMARY_COLUMNS)
        figures = read_published(read_table(self.settings.file), columns, Path(self.settings.file).name)
        for names, known in (
            (self.settings.parameters, columns),
            (self.settings.tolerance, dict.fromkeys([*MEASURES, *figures.measures])),
        ):
            if unknown := names.keys() - known.keys():
                name = min(unknown)
                raise InputError(f"published names '{name}', which the study does not have. {nearest(name, known)}")
        pinned = {columns[name]: value for name, value in self.settings.parameters.items()}
        pinned = {
            name: label(value) if value is not None else None
            for name, value in pinned.items()
            if name not in figures.parameters
        }
        self.figures = replace(figures, rows=figures.rows.assign(**pinned), parameters=[*figures.parameters, *pinned])
        self.level, self.labels = design.level, design.labels

    def compare(self, summarize: Callable[..., pd.DataFrame]) -> Comparison:
        """``summarize`` is a run's ``summary``."""
        published = self.figures
        summary = summarize(level=published.rows[published.level].unique().tolist() if published.level else None)
        for name in published.measures:
            if name not in summary:
                plain = name.removeprefix(EXTRA_PREFIX)
                if name != plain and f"{plain}_mcse" not in summary:
                    raise InputError(f"published has a column {name}, but no fit gave that extra.")
                summary = summary.assign(**{name + end: summary.get(plain + end, np.nan) for end in ("", "_mcse")})
        figures = compare(without_noise(summary), published, self.settings.tolerance, self.level)
        return Comparison(
            figures, len(self.figures.rows) - (0 if figures.empty else figures["row"].nunique()), self.labels
        )


def stored_publication(study_file: Path, design: Design) -> Publication | None:
    """The one that a results folder's study names. Only that key is read, so none of the study's code runs."""
    section = read_yaml(study_file).get("published") if study_file.exists() else None
    if (settings := read_settings({"published": section}, has_ranges=False).published) is None:
        return None
    return Publication(replace(settings, file=str(study_file.parent / settings.file)), design)
