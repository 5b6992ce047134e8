"""The keys of a study other than its scenario, estimators and cells."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import InputError, nearest
from simstudy.study.labels import read_labels
from simstudy.study.signature import conform

MAX_REPLICATIONS = 100_000_000
# They say where and how a study runs and change no row, so study.yaml leaves them out.
RUNTIME = ("workers", "output", "shard", "backend", "audit", "retry")
NAME_LISTS = ("estimands", "common_random_numbers", "measures")
_WITH_RANGES: dict[str, object] = {"points": 1000, "replications": 10}

Section = TypeVar("Section")


@dataclass(frozen=True)
class BackendSettings:
    name: Literal["local", "dask"] = "local"
    address: str | None = None
    client: Any = None  # a dask Client that the caller has opened


@dataclass(frozen=True)
class Published:
    file: str
    # The published study's value for parameters that the file has no column for.
    parameters: dict[str, Any] = field(default_factory=dict)
    # Fixed tolerances, in place of the one from Monte Carlo error.
    tolerance: dict[str, float] = field(default_factory=lambda: {"mean_se": 0.02})


@dataclass(frozen=True)
class Settings:
    name: str = "study"
    description: str = ""
    replications: Annotated[int, Ge(1), Le(MAX_REPLICATIONS)] = 1000
    points: Annotated[int, Ge(1)] | None = None  # in the ranges
    seed: Annotated[int, Ge(0)] = 1
    level: Annotated[float, Gt(0), Lt(1)] = 0.95
    common_random_numbers: list[str] = field(default_factory=list)
    estimands: list[str] | None = None
    precision: dict[str, float] = field(default_factory=dict)
    timeout: Annotated[float, Gt(0), Le(10**7)] | None = None
    published: Published | None = None
    figures: list[dict[str, Any]] = field(default_factory=list)  # the options of each plot that the command writes
    measures: list[str] = field(default_factory=list)  # those that the run command prints
    labels: dict[str, str] = field(default_factory=dict)  # printed names, by NAME or NAME.VALUE
    modules: str | None = None  # the folder that holds the study's own modules
    blas_threads: Annotated[int, Ge(1)] = 1
    workers: Annotated[int, Ge(1), Le(1024)] | None = None
    output: str | None = None
    shard: tuple[int, int] | None = None
    backend: BackendSettings = BackendSettings()
    audit: bool | None = None  # None audits what the time allows
    retry: bool = False


_PARTS = ("scenario", "prepare", "setup", "estimators", "grid", "ranges", "cells", "exclude")
KEYS = (*Settings.__dataclass_fields__, *_PARTS)


def read_settings(config: Mapping[str, object], has_ranges: bool) -> Settings:
    for key in config:
        if key not in KEYS:
            raise InputError(f"Unknown key '{key}'. {nearest(key, KEYS)}")
    given = {key: value for key, value in config.items() if value is not None}
    if has_ranges:
        given = _WITH_RANGES | given
    if given.get("workers") == -1:  # joblib's spelling of "all cores"
        del given["workers"]
    readers: dict[str, Callable[[object, str], object]] = {
        "shard": _shard,
        "precision": _positive_numbers,
        "backend": _backend,
        "published": _published,
    }
    readers |= {"labels": read_labels, **dict.fromkeys(NAME_LISTS, _names)}
    given |= {key: read(given[key], key) for key, read in readers.items() if key in given}
    figures = given.get("figures", ())
    if not isinstance(figures, Iterable) or not all(isinstance(item, Mapping) and "kind" in item for item in figures):
        raise InputError("figures must be a list of mappings, as in [{kind: sweep, x: n}].")
    if given.get("estimands") == []:
        raise InputError("estimands is empty. Leave it out to keep them all.")
    return _section(Settings, given, "")


def _section(kind: type[Section], given: Mapping[str, object], prefix: str) -> Section:
    annotations = get_type_hints(kind, include_extras=True)
    for key in given:
        if key not in annotations:
            raise InputError(f"Unknown key '{prefix}{key}'. {nearest(key, annotations)}")
    return kind(**{key: conform(value, annotations[key], prefix + key) for key, value in given.items()})


def _names(given: object, key: str) -> object:
    """One name needs no list."""
    return [given] if isinstance(given, str) else given


def _backend(given: object, key: str) -> BackendSettings:
    if hasattr(given, "scheduler_info") and hasattr(given, "scheduler"):
        return BackendSettings("dask", given.scheduler.address, given)
    backend = _section(BackendSettings, given if isinstance(given, Mapping) else {"name": given}, f"{key}.")
    if (backend.name == "dask") != (backend.address is not None):
        raise InputError("backend=dask and backend.address=tcp://HOST:PORT go together.")
    return backend


def _published(given: object, key: str) -> Published:
    section = dict(given) if isinstance(given, Mapping) else {"file": given}
    if "file" not in section:
        raise InputError(f"{key} needs a file.")
    if "tolerance" in section:
        section["tolerance"] = _positive_numbers(section["tolerance"], f"{key}.tolerance")
    return _section(Published, section, f"{key}.")


def _positive_numbers(given: object, key: str) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise InputError(f"{key} must map measures to numbers, as in {{bias: 0.002}}.")
    return {name: conform(value, Annotated[float, Gt(0)], f"{key}.{name}") for name, value in given.items()}


def _shard(given: object, key: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", str(given))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"{key} must be K/N with K from 1 to N, such as 3/10, not {given}.")
    return int(match[1]), int(match[2])
