"""The choices that a summary leaves to its caller."""

import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from simstudy.contract import InputError, listed, nearest
from simstudy.measures.catalogue import COMPARISONS, MEASURES, RESERVED_MEASURES, Measure, find_measure
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Statistic
from simstudy.naming import EXTRA_PREFIX

FAILURE_RULES = {
    "separate": "Each estimator is judged on its own successful fits.",
    "common": "Only replications in which every estimator succeeded are used.",
    "miss": "A failed fit counts as a miss in coverage and power; other measures use the successful fits.",
}
OneMeasure = str | Callable[[Replications], Statistic]
Measures = OneMeasure | Iterable[OneMeasure] | Mapping[str, OneMeasure]
_MCSE_RULES = ("auto", "normal", "robust")


@dataclass(frozen=True)
class Options:
    study_level: float  # at which the estimators' own limits hold
    level: float
    measures: tuple[Measure, ...] = tuple(MEASURES.values())
    comparisons: tuple[Measure, ...] = ()
    reference: str | None = None
    null: float = 0.0
    failures: str = "separate"
    drop_outliers: bool = False
    outlier_limits: tuple[float, float] = (10.0, 100.0)  # in IQRs from the median: estimates, SEs
    mcse: str = "auto"
    null_cell: Mapping[str, object] | None = None
    given: str | None = None  # the extra that splits the summary
    elements: bool = True  # If false, a vector's null elements share a row, as do its others.
    average_over: tuple[str, ...] = ()
    everything: bool = True  # No measure was named, so each that applies is given, and every extra.

    @property
    def own_names(self) -> list[str]:
        return [measure.name for measure in self.measures if measure.is_own]

    @property
    def aligns(self) -> bool:
        """Whether estimators must be matched replication by replication."""
        return self.reference is not None or self.failures == "common"

    @classmethod
    def read(cls, study_level: float, extras: Collection[str] = (), /, **given: Any) -> "Options":
        """``extras`` are those that the fits have."""
        given = {"level": study_level} | {key: value for key, value in given.items() if value is not None}
        for key in given:
            if key not in OPTION_NAMES:
                raise InputError(f"Unknown option '{key}'. {nearest(key, OPTION_NAMES)}")
        for key, value in (("level", given["level"]), ("study_level", study_level)):
            if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
                raise InputError(f"{key} must lie between 0 and 1, as 0.95 does, not {value}.")
        if not (isinstance(null := given.get("null", 0), numbers.Real) and math.isfinite(null)):
            raise InputError(f"null must be a number, not {null}.")
        for key, choices in (
            ("failures", tuple(FAILURE_RULES)),
            ("mcse", _MCSE_RULES),
            ("drop_outliers", (True, False)),
            ("elements", (True, False)),
        ):
            if key in given and given[key] not in choices:
                raise InputError(
                    f"{key} cannot be '{given[key]}'. Choose from: {', '.join(map(str, choices)).lower()}."
                )
        limits = given.get("outlier_limits", (1, 1))
        if not (
            isinstance(limits, list | tuple)
            and len(limits) == 2
            and all(isinstance(x, int | float) and x > 0 for x in limits)
        ):
            raise InputError("outlier_limits must be two positive numbers: for the estimates, and for the SEs.")
        if "null_cell" in given and not (isinstance(given["null_cell"], Mapping) and given["null_cell"]):
            raise InputError("null_cell must map parameters to their null values, as {shift: 0} does.")
        if "given" in given:
            given["given"] = find_extra(str(given["given"]), extras)
        given["average_over"] = tuple(dict.fromkeys(map(str, listed(given.get("average_over")))))
        if "reference" in given:
            given["reference"] = str(given["reference"])
        everything = "measures" not in given
        usual = [name for name in MEASURES if name != "adjusted_power" or "null_cell" in given]
        wanted = given.pop("measures", [*usual, *(COMPARISONS if "reference" in given else ())])
        options = cls(
            study_level, **given, everything=everything, **_read_measures(wanted, "reference" in given, extras)
        )
        if MEASURES["adjusted_power"] in options.measures and options.null_cell is None:
            raise InputError("adjusted_power needs null_cell=, such as {shift: 0}, to say where the null holds.")
        return options


OPTION_NAMES = tuple(
    name for name in Options.__dataclass_fields__ if name not in ("study_level", "comparisons", "everything")
)


def find_extra(name: str, extras: Collection[str]) -> str:
    for spelling in (name, name.removeprefix(EXTRA_PREFIX)):
        if spelling in extras:
            return spelling
    raise InputError(f"No fit has the extra '{name}'. {nearest(name, extras)}")


def by_name(wanted: Any) -> dict[str, OneMeasure]:
    """Names, functions, or a mapping of new names to functions."""
    if isinstance(wanted, Mapping):
        return dict(wanted)
    return {getattr(item, "__name__", item): item for item in listed(wanted)}


def _read_measures(given: Any, paired: bool, extras: Collection[str]) -> dict[str, Any]:
    wanted = by_name(given)
    measures, comparisons = {}, {}
    for name, item in wanted.items():
        if callable(item):
            if name in RESERVED_MEASURES:
                raise InputError(f"There is already a measure named '{name}'. Give yours another name.")
            measures[name, True] = Measure(name, name, item, is_own=True)
        elif paired and item in COMPARISONS:
            comparisons[item] = COMPARISONS[item]
        elif not (paired and str(item).endswith("_difference") and item.removesuffix("_difference") in wanted):
            base = str(item).removesuffix("_difference") if paired else str(item)
            if base not in extras:  # One label's share, as in rule[1se], stands for its extra.
                base = base.partition("[")[0]
            measure = find_measure(base, extras)
            measures[measure.name, False] = measure
    return {"measures": tuple(measures.values()), "comparisons": tuple(comparisons.values())}
