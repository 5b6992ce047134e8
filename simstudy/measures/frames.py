"""Any table of estimates, long or wide, sorted into groups."""

import numbers as abstract
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contract import InputError, Role, listed, nearest
from simstudy.measures.catalogue import MEASURES
from simstudy.measures.extras import encode_extra
from simstudy.measures.groups import Extra, Grouped
from simstudy.measures.roles import Columns, Roles, expand_wildcards
from simstudy.measures.statistic import Integers, Matrix, is_constant
from simstudy.measures.summary import GIVING_WAY, SUMMARY_COLUMNS
from simstudy.measures.truths import mapped_numbers
from simstudy.naming import EXTRA_PREFIX, free_name
from simstudy.tables import Category, ColumnReader, alike, as_category, as_groups, cell_text, find_column, match_columns

_RESULTS = ("estimate", "se", "df", "lower", "upper", "p_value")
_VARIANCE = re.compile(r"(?i)(.*[_. ])?var(iance)?([_. ].*)?")
_ELEMENT = "element label"
_LABELS = ("estimator", "estimand", "replication")
_FAULTS: dict[str, tuple[Any, str]] = {
    "se": (lambda x: x < 0, "an SE cannot be negative"),
    "variance": (lambda x: x < 0, "a variance cannot be negative"),
    "df": (lambda x: x <= 0, "degrees of freedom must be positive"),
    "p_value": (lambda x: (x < 0) | (x > 1 + 1e-9), "a p-value must lie between 0 and 1"),
    "reject": (lambda x: (x != 0) & (x != 1) & ~np.isnan(x), "a decision must be true or false"),
    "seconds": (lambda x: x < 0, "a time cannot be negative"),
    "truth": (np.isinf, "a truth must be finite"),
}


def group_frame(reader: ColumnReader, roles: Roles) -> Grouped:
    frame = reader.table.frame
    if frame.empty:
        raise InputError("The table has no rows.")
    roles, stems = expand_wildcards(roles, frame.columns)
    given = _fill_in(frame, roles)
    estimates = listed(given["estimate"] or given["p_value"] or given["reject"])
    keys = {_key_name(name): frame[find_column(frame.columns, name)] for name in given["by"]}
    across = _role_across(frame, roles, given) if len(estimates) > 1 else None
    for role, otherwise in (
        ("estimator", str((stems or estimates)[0]) if across is None else "estimate"),
        ("estimand", ""),
    ):
        keys[role] = None if role == across else _labels(frame, given[role], otherwise)
    if across:
        names = [str(name) for name in listed(getattr(roles, across) or stems or estimates)]
        if len(set(names)) != len(estimates):
            raise InputError(f"estimate lists {len(estimates)} columns, so {across} must give as many distinct names.")
        keys = {
            name: pd.concat([key] * len(names)) if isinstance(key, pd.Series) else key for name, key in keys.items()
        }
        keys[across] = pd.Series(pd.Categorical.from_codes(np.repeat(np.arange(len(names)), len(frame)), names))
    if given["element"] is not None:
        keys |= _vector_keys(frame, given, keys["estimand"], len(estimates), str(estimates[0]))

    columns, extras = _extras(
        reader, given["extras"], {*keys, *SUMMARY_COLUMNS, *GIVING_WAY, *MEASURES}, len(estimates)
    )
    columns["estimate"] = np.broadcast_to(np.nan, len(frame) * len(estimates))
    for role in (*_RESULTS, "reject", "seconds", "variance", "truth"):
        if isinstance(given[role], Mapping):
            labelled = {"estimand": _element_names(keys), **{name: keys[name] for name in map(_key_name, given["by"])}}
            columns[role] = mapped_numbers(role, given[role], labelled, len(frame) * len(estimates))
        elif given[role] is not None:
            sources = listed(given[role])
            if len(sources) not in (len(estimates), 1 if role in ("df", "truth") else -1):
                raise InputError(f"{role} lists {len(sources)} column(s), and estimate {len(estimates)}.")
            parts = [_values(reader, role, source) for source in sources] * (len(estimates) // len(sources))
            columns[role] = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if "variance" in columns:
        columns["se"] = np.sqrt(columns.pop("variance"))
    if given["replication"] is not None:
        columns["replication"] = _replication_numbers(frame, given["replication"])
        if len(estimates) > 1:
            columns["replication"] = np.tile(columns["replication"], len(estimates))
    if _is_a_run(frame) and len(estimates) == 1:
        for role in columns.keys() & {"estimate", "p_value", "reject"}:
            columns[role] = np.where(frame["status"] == "ok", columns[role], np.nan)
    elif "lower" in columns and "upper" in columns and not roles.two_rays:
        _refuse_swapped_limits(frame, columns["lower"], columns["upper"])
    if _ELEMENT in keys:  # A vector's replications are numbered from 1 in each cell.
        cells = [np.asarray(pd.factorize(key)[0]) for name, key in keys.items() if name in map(_key_name, given["by"])]
        numbers = pd.Series(columns["replication"])
        columns["replication"] = (numbers.groupby(cells) if cells else numbers).rank(method="dense").to_numpy(np.int64)
    grouped = _group(keys, columns)
    # A run's own labels are code's, and never misspelt.
    merged = {} if _is_a_run(frame) else _with_spellings_merged(keys, grouped.keys, reader)
    grouped = _group(keys | merged, columns) if merged else grouped
    if _ELEMENT in keys:
        elements = pd.DataFrame({"vector": grouped.keys["estimand"], "element": grouped.keys[_ELEMENT]}, dtype="str")
        labels = grouped.keys.assign(estimand=_element_names(grouped.keys)).drop(columns=_ELEMENT)
        grouped = replace(grouped, keys=labels, elements=elements.where(elements["element"].notna(), axis="index"))
    if extras or "seconds" in columns:  # Each row is taken for a fit.
        of_fits = {name: c for name, c in columns.items() if name.startswith(("extra ", "seconds", "replication"))}
        results = [columns[role] for role in ("estimate", "p_value", "reject") if role in columns]
        of_fits["failed"] = np.isnan(results).all(axis=0).astype(float)
        fits = replace(grouped, columns=of_fits, elements=None)
        grouped = replace(grouped, fits=fits, fit_of=np.arange(len(grouped.counts)), extras=extras)
    return grouped


def _vector_keys(
    frame: pd.DataFrame, given: Mapping[str, Any], estimand: pd.Series | str, repeats: int, otherwise: str
) -> dict[str, pd.Series | str]:
    """Each row's vector and label. A row with no label is a scalar's."""
    if given["replication"] is None:
        raise InputError("To tell which elements belong together, name the column that numbers them: replication=NAME.")
    column = frame[find_column(frame.columns, given["element"])]
    codes, values = pd.factorize(pd.concat([column] * repeats))
    labels = pd.Series([_text(value) for value in values] + [None], dtype="str")
    if isinstance(estimand, pd.Series) and estimand.name == column.name:  # It holds names such as beta[3].
        parts = labels.str.extract(r"^(.*?)\[(.*)\]$")
        estimand = parts[0].fillna(labels).take(codes).rename(None)
        labels = parts[1]
    element = pd.Series(pd.Categorical(labels.take(codes), sorted(labels.dropna().unique(), key=_in_natural_order)))
    return {"estimand": estimand if isinstance(estimand, pd.Series) else estimand or otherwise, _ELEMENT: element}


def _in_natural_order(label: str) -> tuple[float, list[str]]:
    """Numbers by their value, and x2 before x10."""
    number = float(label) if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", label) else np.inf
    return number, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", label)]


def _element_names(keys: Any) -> Any:
    """The estimands, with each element as ``beta[label]``."""
    if _ELEMENT not in keys:
        return keys["estimand"]
    labels = keys[_ELEMENT].astype("str")
    vectors = keys["estimand"] if isinstance(keys["estimand"], str) else keys["estimand"].astype("str").to_numpy()
    return vectors + ("[" + labels + "]").fillna("")


def _extras(
    reader: ColumnReader, names: Columns, taken: set[str], repeats: int
) -> tuple[dict[str, Matrix], dict[str, Extra]]:
    columns, extras = {}, {}
    for name in map(str, listed(names)):
        values = reader.table.frame[find_column(reader.table.frame.columns, name)].infer_objects()
        kind = {"b": "boolean", "i": "integer", "u": "integer", "f": "number"}.get(values.dtype.kind, "label")
        if kind == "label":
            try:
                values = pd.Series(reader.column(name, Role.NUMBER))
                kind = "boolean" if values.dropna().isin([0, 1]).all() else "number"
            except InputError:
                values = pd.Series(as_category(reader.column(name, Role.CATEGORY)).to_pandas()).astype("str")
        column, extras[name] = encode_extra(values, free_name(name, taken, EXTRA_PREFIX), kind)
        columns[f"extra {name}"] = np.tile(column, repeats)
    return columns, extras


def candidate_factors(frame: pd.DataFrame, roles: Roles) -> list[str]:
    """Columns with no role and few values, which ``by`` may have left out."""
    taken = {
        str(name)
        for value in _fill_in(frame, expand_wildcards(roles, frame.columns)[0]).values()
        for name in listed(value)
    }
    sample = frame.iloc[:: max(1, len(frame) // 50_000)]
    return [
        str(name) for name, column in sample.items() if name not in taken and 1 < column.nunique() <= len(sample) / 10
    ]


def _refuse_swapped_limits(frame: pd.DataFrame, lower: Matrix, upper: Matrix) -> None:
    swapped = lower > upper
    if swapped.any():
        raise InputError(
            f"Row {frame.index[swapped.argmax() % len(frame)]}: the lower limit is above the upper one. "
            "If that stands for two rays, say two_rays=true."
        )


def _fill_in(frame: pd.DataFrame, roles: Roles) -> dict[str, Any]:
    given = vars(roles).copy()
    if roles.se is not None and roles.variance is not None:
        raise InputError("Give se or variance, not both.")
    for name in listed(roles.se):
        if _VARIANCE.fullmatch(str(name)) and "se" not in re.split(r"[_. ]", str(name).lower()):
            raise InputError(
                f"se={name} looks like a variance. Say variance={name}, or rename the column if it holds SEs."
            )
    spelt = match_columns(frame.head(0), [role for role in (*_RESULTS, "truth", *_LABELS) if given[role] is None])
    taken = {name for value in given.values() for name in listed(value) if isinstance(name, str)}
    wide = len(listed(roles.estimate or roles.p_value or roles.reject)) > 1
    for original, role in zip(frame.columns, spelt.columns, strict=True):
        if (
            given.get(role, 0) is None
            and role != "by"
            and original not in taken
            and not (wide and role in (*_RESULTS, "variance"))
        ):
            given[role] = original
    if roles.variance is not None:
        given["se"] = None
    elif given["se"] is not None:
        given["variance"] = None
    if given["reject"] is None and "reject" in frame and (_is_a_run(frame) or given["estimate"] is None):
        given["reject"] = "reject"
    # A file that has SEs surely has estimates too, so its p-values alone must not pass for it.
    only_tests = (given["p_value"] or given["reject"]) and not (given["se"] or given["variance"] or given["lower"])
    if given["estimate"] is None and not only_tests:
        raise InputError(
            "Say which column holds the estimates, with estimate=NAME, or for tests p_value=NAME or reject=NAME. "
            f"{nearest('estimate', frame.columns)}"
        )
    if given["by"] is None and _is_a_run(frame):
        given["by"] = list(frame.columns[: frame.columns.get_loc("replication")])
    given["by"] = list(dict.fromkeys(listed(given["by"])))
    return given


def _role_across(frame: pd.DataFrame, roles: Roles, given: dict[str, Any]) -> str:
    """Whether a wide table's columns are estimators or estimands."""
    named = listed(given["estimator"])
    # Labels for a wide table's columns may be those columns' own names.
    others = frame.columns.drop([name for role in _RESULTS for name in listed(given[role]) if name in frame.columns])
    estimators_down = bool(named) and all(alike(list(others), name) for name in named)
    return "estimand" if estimators_down or len(listed(roles.estimand)) > 1 else "estimator"


def _is_a_run(frame: pd.DataFrame) -> bool:
    """Whether these are the rows of an estimates.parquet."""
    return {*_LABELS, *_RESULTS, "truth", "status"} <= set(frame.columns)


def _key_name(name: object) -> str:
    return f"scenario.{name}" if name in (*SUMMARY_COLUMNS, "estimator", "estimand") else str(name)


def _labels(frame: pd.DataFrame, name: Columns, otherwise: str) -> pd.Series | str:
    """A column of names, several that make a name together, or one name for all rows."""
    if name is None:
        return otherwise
    column = frame[find_column(frame.columns, listed(name)[0])]
    if column.hasnans:
        raise InputError(f"Column '{column.name}', row {column.isna().idxmax()}: it is empty.")
    if len(listed(name)) == 1:
        return column
    parts = frame[[find_column(frame.columns, part) for part in listed(name)]].reset_index(drop=True)
    codes = _group_numbers(parts)
    rows = parts.iloc[np.unique(codes, return_index=True)[1]].to_dict("records")
    labels = np.array([_with_options(row) for row in rows], object)
    return pd.Series(pd.Categorical(labels[codes], list(dict.fromkeys(labels))), frame.index, name=column.name)


def _with_options(row: Mapping[Any, Any]) -> str:
    """As a study labels an estimator's variants: lasso(penalty=0.1). An option that is empty does not apply."""
    (_, name), *options = row.items()
    stated = ", ".join(f"{option}={cell_text(value).strip()}" for option, value in options if cell_text(value).strip())
    return f"{_text(name).strip()}({stated})" if stated else _text(name).strip()


def _values(reader: ColumnReader, role: str, source: Any) -> Any:
    frame = reader.table.frame
    values: Any
    if isinstance(source, bool):
        raise InputError(f"{role} must be a number or a column's name. For a column called {source}, put it in quotes.")
    if isinstance(source, abstract.Real) and role in ("truth", "df"):
        values = np.broadcast_to(float(source), len(frame))
    else:
        values = reader.column(source, Role.NUMBER)
    wrong, why = _FAULTS.get(role, (None, ""))
    if wrong and (faults := wrong(values[:1] if is_constant(values) else values)).any():
        raise InputError(f"{role}={source}, row {frame.index[faults.argmax()]}: {why}.")
    return values


def _replication_numbers(frame: pd.DataFrame, name: Any) -> Any:
    column = pd.Series(_labels(frame, name, ""))
    if pd.api.types.is_numeric_dtype(column) and isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return as_groups(column, str(column.name)).codes


def _group(keys: dict[str, pd.Series | str], columns: dict[str, Matrix]) -> Grouped:
    """Groups in the order of their keys. Rows that already lie together are not moved."""
    rows = len(columns["estimate"])
    varying = {name: key.reset_index(drop=True) for name, key in keys.items() if not isinstance(key, str)}
    heads = _run_heads(list(varying.values()), rows)
    table = pd.DataFrame(varying) if heads is None else pd.DataFrame({n: key.take(heads) for n, key in varying.items()})
    codes = _group_numbers(table) if varying else np.zeros(1, np.intp)
    example = np.empty(codes.max() + 1, np.intp)
    example[codes] = np.arange(len(codes))
    labels = table.iloc[example].reset_index(drop=True) if varying else pd.DataFrame(index=[0])
    labels = labels.assign(**{name: key for name, key in keys.items() if isinstance(key, str)})[list(keys)]
    for name in ("estimator", "estimand"):
        labels[name] = pd.array([_text(value) for value in labels[name]], dtype="str")
    lengths = None if heads is None else np.diff(heads, append=rows)
    if lengths is not None and len(codes) == len(example):
        return Grouped(labels, lengths[example], heads[example], columns)
    codes = codes if lengths is None else np.repeat(codes, lengths)
    counts = np.bincount(codes)
    return Grouped(labels, counts, np.cumsum(counts) - counts, columns, _order(codes, columns.get("replication")))


def _group_numbers(keys: pd.DataFrame) -> Integers:
    """As ``groupby().ngroup()``, without hashing each row's combination of keys."""
    numbers = np.zeros(len(keys), np.int64)
    size = 1
    for _, key in keys.items():
        codes, values = pd.factorize(key, sort=True, use_na_sentinel=False)
        numbers *= len(values)
        numbers += codes
        size *= len(values)
        if size > len(keys):
            numbers, values = pd.factorize(numbers, sort=True)
            size = len(values)
    occurs = np.bincount(numbers) > 0
    return numbers if occurs.all() else (np.cumsum(occurs) - 1)[numbers]


def _order(groups: Integers, replications: Matrix | None) -> Any:
    """The rows by group, and where it costs nothing also by replication.

    All three numbers are packed into one, since sorting values is five times as fast as argsort.
    """
    packed = groups.astype(np.int64)
    row_bits = len(groups).bit_length()
    if replications is not None and replications.dtype.kind == "i" and replications.min() >= 0:
        bits = int(replications.max()).bit_length()
        if int(groups.max()).bit_length() + bits + row_bits < 64:
            packed <<= bits
            packed |= replications
    packed <<= row_bits
    packed |= np.arange(len(groups))
    packed.sort()
    packed &= (1 << row_bits) - 1
    return packed


def _run_heads(keys: list[pd.Series], rows: int) -> Any:
    """The first row of each run of equal keys, or None if the runs are short."""
    for stop in sorted({min(rows, 10_000), rows}):
        changes = np.zeros(stop, bool)
        changes[0] = True
        for key in keys:
            values = (key.cat.codes if key.dtype == "category" else key).iloc[:stop]
            values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
            differs = values[1:] != values[:-1]
            changes[1:] |= differs if isinstance(differs, np.ndarray) else differs.to_numpy(bool, na_value=True)
        if np.count_nonzero(changes) > stop / 4 + 1:
            return None
    return np.flatnonzero(changes)


def _with_spellings_merged(
    keys: dict[str, pd.Series | str], labels: pd.DataFrame, reader: ColumnReader
) -> dict[str, pd.Series]:
    """The keys that change. 'Weibull' in some rows and 'weibull ' in others would split one method in two."""
    merged = {}
    for name, key in keys.items():
        if isinstance(key, str) or labels[name].dtype.kind != "O" or key.name is None:
            continue
        texts = tuple(map(str, labels[name].dropna().unique()))
        distinct = Category(np.arange(len(texts)), texts)
        if distinct.with_spellings_merged(str(key.name), reader.case)[1]:
            whole = Category(pd.Index(texts).get_indexer(key.astype("str")), texts)
            category, notes = whole.with_spellings_merged(str(key.name), reader.case)
            merged[name] = pd.Series(category.to_pandas()).astype("str")
            warnings.warn(notes[0], stacklevel=2)
    return merged


def _text(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
