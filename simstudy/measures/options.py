"""The choices that a summary leaves to its caller."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.measures.catalogue import COMPARISONS, MEASURES, Measure, find_measure
from simstudy.measures.replications import Replications
from simstudy.measures.statistic import Statistic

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

    @property
    def aligns(self) -> bool:
        """Whether estimators must be matched replication by replication."""
        return self.reference is not None or self.failures == "common"

    @classmethod
    def read(cls, study_level: float, **given: Any) -> "Options":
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
        wanted = given.pop("measures", [*MEASURES, *(COMPARISONS if "reference" in given else ())])
        if "reference" in given:
            given["reference"] = str(given["reference"])
        return cls(study_level, **given, **_read_measures(wanted, "reference" in given))


OPTION_NAMES = tuple(name for name in Options.__dataclass_fields__ if name not in ("study_level", "comparisons"))


def _read_measures(wanted: Any, paired: bool) -> dict[str, Any]:
    """Names, functions, or a mapping of new names to functions."""
    if not isinstance(wanted, Mapping):
        listed = [wanted] if isinstance(wanted, str) or callable(wanted) else wanted
        wanted = {getattr(item, "__name__", item): item for item in listed}
    measures, comparisons = {}, {}
    for name, item in wanted.items():
        if callable(item):
            if name in MEASURES or name in COMPARISONS:
                raise InputError(f"There is already a measure named '{name}'. Give yours another name.")
            measures[name] = Measure(name, name, item)
        elif paired and item in COMPARISONS:
            comparisons[item] = COMPARISONS[item]
        elif not (paired and str(item).endswith("_difference") and item.removesuffix("_difference") in wanted):
            base = str(item).removesuffix("_difference") if paired else str(item)
            measures[base] = find_measure(base)
    return {"measures": tuple(measures.values()), "comparisons": tuple(comparisons.values())}
