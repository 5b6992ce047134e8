"""A study's ``ranges``: their checks, and the points at which they are run."""

from collections.abc import Mapping

from simstudy.contract import InputError, nearest
from simstudy.ranges import Range, even_positions
from simstudy.study.config import Config
from simstudy.study.settings import Settings
from simstudy.study.signature import Signature, conform
from simstudy.study.values import digest

MAX_RANGES = 20
_KEYS = ("between", "scale", "whole")


def is_whole(low: object, high: object, default: object) -> bool:
    """Whether a parameter between these ends takes whole numbers only. Between 0 and 1, it does not."""
    return type(low) is int and type(high) is int and not isinstance(default, float) and high - low > 1


def check_ranges(config: Config, signature: Signature, settings: Settings) -> dict[str, Range]:
    if settings.points and not config.ranges:
        raise InputError("points needs ranges, as in {n: {between: [100, 1000]}}.")
    if len(config.ranges) > MAX_RANGES:
        raise InputError(f"The study has {len(config.ranges)} ranges, and the limit is {MAX_RANGES}.")
    if config.ranges and settings.precision:
        raise InputError("precision judges each cell alone, so it does not go with ranges. Raise points instead.")
    for name in config.ranges:
        if name.startswith("estimators."):
            raise InputError("ranges takes scenario parameters. An estimator can read one through its cell argument.")
        if name in config.grid or any(name in row for row in (*config.cells, *config.exclude)):
            raise InputError(f"'{name}' has a range, so it cannot also be in grid, cells or exclude.")
        if name in settings.common_random_numbers:
            raise InputError(
                f"'{name}' has a range, so it cannot be in common_random_numbers: a model of the points needs their "
                "errors to be independent. On the command line, common_random_numbers=[] clears the list."
            )
    return {name: _check_range(name, given, signature) for name, given in config.ranges.items()}


def points_in(ranges: Mapping[str, Range], count: int, seed: int) -> list[dict[str, object]]:
    """More points keep the earlier ones, and the order in which the ranges are written changes none."""
    names = sorted(ranges)
    positions = even_positions(count, [int(digest([seed, name])[:8], 16) / 16**8 for name in names])
    columns = [
        ranges[name].values(positions[:, names.index(name)]).astype(int if ranges[name].whole else float).tolist()
        for name in ranges
    ]
    return [dict(zip(ranges, values, strict=True)) for values in zip(*columns, strict=True)]


def restated_range(checked: Range) -> dict[str, object]:
    """The section of a study file that gives it again."""
    return {"between": [checked.low, checked.high], "scale": "log" if checked.log else "linear", "whole": checked.whole}


def _check_range(name: str, given: Mapping[str, object], signature: Signature) -> Range:
    key = f"ranges.{name}"
    for part in given:
        if part not in _KEYS:
            raise InputError(f"Unknown key '{key}.{part}'. {nearest(part, _KEYS)}")
    between = given.get("between")
    if not isinstance(between, list | tuple) or len(between) != 2:
        raise InputError(f"{key} needs its two ends, as in {{between: [100, 1000]}}.")
    numbers = [conform(end, float, f"{key}.between") for end in between]
    if not -1e15 < numbers[0] < numbers[1] < 1e15:
        raise InputError(f"{key}.between must be two finite numbers, the lower first.")
    if (scale := given.get("scale", "linear")) not in ("linear", "log"):
        raise InputError(f"{key}.scale must be linear or log, not {scale}.")
    if scale == "log" and numbers[0] <= 0:
        raise InputError(f"{key} is on a log scale, so its ends must be above 0.")
    low, high = (signature.check(name, end, "scenario.") for end in between)
    default = signature.defaults.get(name)
    if isinstance(default, bool | str):
        raise InputError(f"'{name}' is not a number, so it belongs in grid.")
    whole = conform(given["whole"], bool, f"{key}.whole") if "whole" in given else is_whole(low, high, default)
    if whole and any(number % 1 for number in numbers):
        raise InputError(f"{key} takes whole numbers, so its ends must be whole.")
    kind = int if whole else float
    checked = Range(kind(numbers[0]), kind(numbers[1]), scale == "log", whole)
    signature.check(name, kind(checked.values(0.381966)), "scenario.")  # Its annotation may allow only whole numbers.
    return checked
