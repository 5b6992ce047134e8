"""A summary averaged over some of its parameters. Each cell has the same weight, or each point of the ranges."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.measures.catalogue import bundled_measure, is_a_mean
from simstudy.measures.columns import key_columns, measure_columns, own_column
from simstudy.measures.groups import numbered
from simstudy.measures.noise import FEW_REPLICATIONS, Noise
from simstudy.measures.notes import Note, read_notes, write_notes
from simstudy.measures.options import Options
from simstudy.measures.screening import NO_USABLE_FIT
from simstudy.measures.summary import bradley_columns
from simstudy.ranges import Range

AVERAGED = "averaged over"  # In the attrs of such a summary, this lists the parameters.
ONLY_MEANS = "too few replications in a cell to average a measure that is not a mean, such as RMSE (MSE is one)"
_COUNTS = ("replications", "failures", "used", "outliers", "pairs", "intervals")
_BANDS = 5


def average(
    rows: pd.DataFrame, over: Sequence[str], ranges: Mapping[str, Range], noise: Noise, options: Options
) -> pd.DataFrame:
    """A parameter that has a range, and is not averaged over, is cut into bands."""
    kept = [name for name in key_columns(rows) if name not in over]
    banded = [name for name in kept if name in ranges and rows[name].nunique() > _BANDS]
    keys = rows[kept].assign(**{name: _bands(rows[name], ranges[name]) for name in banded})
    if banded:
        ranks = [keys[name].cat.codes if name in banded else pd.factorize(keys[name])[0] for name in kept[:-2]]
        order = np.lexsort(ranks[::-1])
        rows, keys = rows.iloc[order], keys.iloc[order].astype(dict.fromkeys(banded, "str"))
    groups = numbered(keys)
    first = np.unique(groups, return_index=True)[1]
    columns = {name: (keys if name in kept else rows)[name].array[first] for name in rows if name not in over}
    for name in filter(None, (own_column(rows, name) for name in _COUNTS)):
        columns[name] = np.bincount(groups, rows[name]).astype(np.int64)

    # A measure such as an SD has a bias of order 1/replications, which outweighs the MCSE of a mean of many cells.
    replications = rows["used"].where(rows["used"] > 0).groupby(groups).median().to_numpy()
    only_means = (np.bincount(groups) > replications) & (replications < FEW_REPLICATIONS)
    # A point that whole-number ranges give several times has that many times the replications.
    may_recur = bool(ranges) and all(one.whole for one in ranges.values()) and not options.given
    weights = rows["replications"].to_numpy(float) if may_recur else np.ones(len(rows))
    for name in measure_columns(rows):
        plain = name.removesuffix("_difference")
        is_extra = bundled_measure(plain) is None and plain not in options.own_names
        counts = np.bincount(groups, weights * rows[name].notna())
        counts = np.where((counts > 0) & (~only_means | is_extra | is_a_mean(name)), counts, np.nan)
        columns[name] = np.bincount(groups, weights * rows[name].fillna(0.0)) / counts
        has_any = np.isfinite(counts).any()
        columns[f"{name}_mcse"] = noise.of_sums(rows, name, groups, weights) / counts if has_any else counts
    columns["notes"] = pd.array(_notes(rows["notes"], groups, only_means), dtype="str")
    averaged = pd.DataFrame(columns)
    averaged = averaged.assign(**bradley_columns(averaged, kept, options))
    averaged.attrs = rows.attrs | {AVERAGED: list(over)}
    return averaged


def _bands(values: pd.Series, scattered: Range) -> pd.Series:
    inner = scattered.values(np.arange(1, _BANDS) / _BANDS)
    edges = np.unique([scattered.low, *map(scattered.rounded, inner), scattered.high])
    bands = np.minimum(np.searchsorted(edges, values, side="right"), len(edges) - 1) - 1
    tops = [*(edges[1:-1] - scattered.whole), edges[-1]]
    labels = [f"{low:g} to {top:g}" if low < top else f"{low:g}" for low, top in zip(edges, tops, strict=False)]
    return pd.Series(pd.Categorical.from_codes(bands, labels), values.index)


def _notes(notes: pd.Series, groups: np.ndarray, only_means: np.ndarray) -> list[str]:
    """Every cell's notes, with their counts added up."""
    found: list[Counter[str]] = [Counter({ONLY_MEANS: 0} if flag else {}) for flag in only_means]
    for (group, text), cells in Counter(zip(groups.tolist(), notes.tolist(), strict=True)).items():
        for note in read_notes(text):
            if note.text == NO_USABLE_FIT:
                found[group]["cell(s) have no usable fit, and count only where failures do"] += cells
            else:
                found[group][note.text] += note.replications * cells
    return [write_notes(Note(*pair) for pair in counted.items()) for counted in found]
