"""Estimators, options and a table, checked against each other before anything is fitted."""

import re
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from simstudy.contract import MAY_BE_MISSING, InputError, nearest
from simstudy.study.build import SUPPLIED_TO_ESTIMATORS
from simstudy.study.config import load_group
from simstudy.study.signature import REQUIRED, Signature, read_signature
from simstudy.study.targets import Importer
from simstudy.tables import CODED, alike, complete_rows, find_column, numbers, repeats, spelling, two_valued

# fit applies these to the table itself, so that they serve every estimator.
OWN_OPTIONS = ("weights", "cluster", "treated", "categorical", "bootstrap", "level", "seed", "workers", "sheet")
# The roles of design.md: an option with one of these names must name columns.
_ROLES = ("outcome", "assigned", "received", "covariates")
_ARMS = ("assigned", "received", "treatment")
_DEFAULT_ROLES = {"outcome": "y", "assigned": "z", "received": "s", "treatment": None}


@dataclass(frozen=True)
class Method:
    name: str
    function: Any
    signature: Signature
    options: dict[str, Any]  # those that make it a variant

    def takes(self, option: str) -> bool:
        return self.signature.takes(option)

    def is_textual(self, option: str) -> bool:
        annotation = self.signature.annotations.get(option)
        annotation = typing.get_args(annotation)[0] if typing.get_origin(annotation) is typing.Annotated else annotation
        return annotation in (str, str | None) or type(self.signature.defaults.get(option)) is str

    def tolerates_missing(self, options: Mapping[str, Any]) -> set[str]:
        """The columns in which it deals with missing values itself."""
        marked = [key for key, kind in self.signature.annotations.items() if MAY_BE_MISSING in typing.get_args(kind)]
        return {options[key] for key in marked if key in options}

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
    for key in own.keys() & method.options.keys():
        raise InputError(f"{method.name} fixes {key} itself.")
    try:
        checked = {key: method.signature.check(key, value, "") for key, value in (own | method.options).items()}
        method.signature.require(checked, "")
    except InputError as error:
        raise InputError(f"For {method.name}, {error}") from None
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
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """For each method, one row a person with no missing value in a column that any fit uses; and notes on that."""
    required = [own.get("weights"), own.get("cluster")]
    mentioned: list[str] = []
    for options in option_sets:
        required.append(options.get("treatment"))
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
                if typing.get_origin(method.signature.annotations.get(key)) is not typing.Literal:
                    (required if key in _ROLES else mentioned).extend(texts)
    if (weights := own.get("weights")) and weights in (
        v for given in option_sets for v in given.values() if isinstance(v, str)
    ):
        raise InputError(f"'{weights}' is given as weights and in another option too, which would count it twice.")
    labels = dict(table.attrs.get("labels", {}))
    for name in filter(None, required):
        column = find_column(table.columns, name)
        table = table if column == name else table.assign(**{name: table[column]})
        labels[name] = labels.get(column, {})
    used = list(dict.fromkeys([*filter(None, required), *_columns_named(mentioned, list(table.columns))]))
    if not set(used) - {own.get("weights"), own.get("cluster")}:  # the estimators read what they like
        used = list(table.columns)
    tolerated = {method.name: method.tolerates_missing(option_sets[0]) for method in methods}
    dropped = complete_rows(table, used)[1]
    table = complete_rows(table, [name for name in used if not any(name in names for names in tolerated.values())])[0]
    taken = {key: default for key, default in _DEFAULT_ROLES.items() if any(method.takes(key) for method in methods)}
    roles = {options.get(key, default): key for options in option_sets for key, default in taken.items()}
    measured = [name for name in used if name not in (own.get("weights"), own.get("cluster"))]
    table, coded = _code_arms(table, measured, roles, own.get("treated", []), labels)
    notes = [*filter(None, [dropped]), *coded]
    for name in own.get("categorical", ()):
        if not (same := [column for column in measured if spelling(column) == spelling(name)]):
            raise InputError(f"categorical names '{name}', which no fit uses. {nearest(name, measured)}")
        table = table.astype(dict.fromkeys(same, "category"))
    if weights:
        table = table.iloc[repeats(table[weights], weights)]
    complete = complete_rows(table, used)[0] if dropped else table
    clusters = f" in {complete[own['cluster']].nunique():,} clusters" if own.get("cluster") else ""
    tables = {
        method: complete_rows(table, [name for name in used if name not in names])[0] if names and dropped else complete
        for method, names in tolerated.items()
    }
    return tables, [f"{len(complete):,} {'people' if weights else 'rows'}{clusters}.", *notes]


def _columns_named(texts: list[str], columns: list[Any]) -> list[Any]:
    """Those that options name, in any letter case. A formula names its columns too, and its dot names them all."""
    words = set(texts)
    for text in (text for text in texts if text not in columns and re.search(r"[~(:*+]", text)):
        if re.search(r"[~+(]\s*\.(?![\w.])", text):
            return columns
        quoted = r"`(.+?)`|Q\(['\"](.+?)['\"]\)|'.*?'|\".*?\""
        words |= {"".join(found) for found in re.findall(rf"{quoted}|\b([\w.]+)\b(?!\s*\()", text)}
    named = {column for word in words for column in ([word] if word in columns else alike(columns, word))}
    return [column for column in columns if column in named]


def _code_arms(
    table: pd.DataFrame, names: list[str], roles: Mapping[Any, str], treated: list[str], labels: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Two-valued labels as 0 and 1, and a note for each. ``labels`` are a Stata or SPSS file's value labels."""
    notes, unused = [], {spelling(label): label for label in treated}
    for name in names:
        column, is_arm = table[name], roles.get(name) in _ARMS
        coding = {spelling(code): label for code, label in labels.get(name, {}).items()}
        if set(map(spelling, coding.values())) & set(map(spelling, treated)):
            column = column.replace(labels[name])
        elif is_arm and set(coding) & set(map(spelling, treated)):
            column = column.replace({label: code for code, label in coding.items()})
        is_text = column.dtype.kind not in "fiu"
        # Among numbers, treated= speaks only of the arms: an outcome coded 1 and 2 must keep its direction.
        coded = two_valued(column, treated, roles.get(name) == "received") if is_text or (is_arm and treated) else None
        if coded is None:
            if is_text and roles.get(name) == "outcome" and column.nunique() > 4:
                numbers(table, name)  # names the row at fault
            continue
        for label in column[coded == 1].head(1):
            unused.pop(spelling(label), None)
            zero = "".join(f" and {other} is 0" for other in column[coded == 0].head(1) if not is_text)
            notes += (
                [] if column.dtype.kind in "fiub" and (column == coded).all() else [f"In {name}, {label} is 1{zero}."]
            )
        table = table.assign(**{name: coded})
        if not (column.dtype.kind in "fiub" and (column == coded).all()) and (coded == 0).any() and (coded == 1).any():
            table.attrs[CODED] = table.attrs.get(CODED, {}) | {
                name: [column[coded == k].mode().tolist()[0] for k in (0, 1)]
            }
    for label in unused.values():
        held = sorted({str(value) for name in names if roles.get(name) in _ARMS for value in table[name].unique()[:4]})
        raise InputError(
            f"treated={label} is not one of the two values of any column. "
            + (
                f"The arms hold: {', '.join(held)}."
                if held
                else "In a formula, C(column, baseline) chooses a baseline."
            )
        )
    return table, notes
