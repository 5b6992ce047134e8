"""Estimators, options and a table, checked against each other before anything is fitted."""

import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.study.build import SUPPLIED_TO_ESTIMATORS
from simstudy.study.config import load_group
from simstudy.study.signature import REQUIRED, Signature, read_signature
from simstudy.study.targets import Importer
from simstudy.tables import complete_rows, find_column, repeats, two_valued

# fit applies these to the table itself, so that they serve every estimator.
OWN_OPTIONS = ("weights", "cluster", "treated", "categorical", "bootstrap", "level", "seed", "workers", "sheet")
# The roles of design.md: an option with one of these names must name columns.
_ROLES = ("outcome", "assigned", "received", "covariates")


@dataclass(frozen=True)
class Method:
    name: str
    function: Any
    signature: Signature
    options: dict[str, Any]  # those that make it a variant

    def takes(self, option: str) -> bool:
        return self.signature.takes(option)

    def wants_list(self, option: str) -> bool:
        annotation = self.signature.annotations.get(option)
        kinds = [typing.get_origin(kind) or kind for kind in (annotation, *typing.get_args(annotation))]
        default = self.signature.defaults.get(option)
        return (
            option == "covariates"
            or isinstance(default, list | tuple)
            or any(kind in (list, Sequence) for kind in kinds)
        )


def read_methods(estimators: Any) -> list[Method]:
    """From functions, bundled names and ``module.function`` names, or from a mapping of labels to those."""
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        names = [e.rpartition(".")[2] if isinstance(e, str) else getattr(e, "__name__", "estimator") for e in listed]
        if len(set(names)) < len(names) or not names:
            raise InputError("fit needs one or more estimators, each with a name of its own.")
        estimators = dict(zip(names, listed, strict=True))
    methods, importer = [], Importer(None)
    for name, entry in estimators.items():
        if isinstance(entry, str) and "." not in entry:
            # A bundled config's roles are the bundled scenario's.
            entry = {key: value for key, value in load_group("estimators", entry)[entry].items() if key not in _ROLES}
        function, options = importer.split(entry, name)
        methods.append(
            Method(name, function, read_signature(function, f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS), options)
        )
    return methods


def options_for(method: Method, options: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in options.items() if method.takes(key)}
    own = {key: [value] if isinstance(value, str) and method.wants_list(key) else value for key, value in own.items()}
    checked = {key: method.signature.check(key, value, "") for key, value in (own | method.options).items()}
    method.signature.require(checked, "")
    return checked


def refuse_unknown(methods: list[Method], options: Mapping[str, Any]) -> None:
    for key in options:
        if not any(method.takes(key) for method in methods):
            known = [name for method in methods for name in method.signature.defaults]
            raise InputError(
                f"No estimator here has the option '{key}'. {nearest(key, dict.fromkeys([*known, *OWN_OPTIONS]))}"
            )


def prepare_table(
    table: pd.DataFrame, methods: list[Method], option_sets: list[dict[str, Any]], own: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """One row a person, with no missing value in a column that any fit uses, and what was done to get that."""
    required = [own.get("weights"), own.get("cluster"), *own.get("categorical", ())]
    mentioned: list[str] = []
    for options in option_sets:
        for method in methods:
            for key, value in (method.signature.defaults | options_for(method, options)).items():
                texts = [
                    text for text in (value if isinstance(value, list | tuple) else [value]) if isinstance(text, str)
                ]
                if (
                    key in _ROLES
                    and value is not REQUIRED
                    and key not in options
                    and not set(texts) <= set(table.columns)
                ):
                    raise InputError(
                        f"Say which column is {key}=. The columns are: {', '.join(map(str, table.columns[:30]))}."
                    )
                (required if key in _ROLES else mentioned).extend(texts)
    for name in filter(None, required):
        column = find_column(table.columns, name)
        table = table if column == name else table.assign(**{name: table[column]})
    # A formula names its columns too.
    words = {word for text in mentioned for word in (re.findall(r"[^\W\d][\w.]*", text) if "~" in text else [text])}
    used = list(dict.fromkeys([*filter(None, required), *(name for name in table.columns if name in words)]))
    if not set(used) - {own.get("weights"), own.get("cluster")}:  # the estimators read what they like
        used = list(table.columns)
    table, dropped = complete_rows(table, used)
    notes, treated = [dropped] if dropped else [], own.get("treated", [])
    roles = {options.get(key) for options in option_sets for key in _ROLES[:3]}
    for name in (name for name in used if name not in (own.get("weights"), own.get("cluster"))):
        labelled = table[name].dtype.kind not in "fiu"
        if (labelled or (treated and name in roles)) and (coded := two_valued(table[name], treated)) is not None:
            ones = table[name][coded == 1]
            notes += [f"In {name}, {ones.iloc[0]} is 1."] if len(ones) and str(ones.iloc[0]) not in ("1", "1.0") else []
            table = table.assign(**{name: coded})
    table = table.astype(dict.fromkeys(own.get("categorical", ()), "category"))
    if weights := own.get("weights"):
        table = table.iloc[repeats(table[weights], weights)]
    clusters = f" in {table[own['cluster']].nunique():,} clusters" if own.get("cluster") else ""
    return table, [f"{len(table):,} {'people' if weights else 'rows'}{clusters}.", *notes]
