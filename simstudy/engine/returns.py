"""What scenarios and estimators return, checked against the contract and read as plain numbers."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contract import ESTIMATE_FIELDS, LONE, Estimate, Fit, InputError, Sample, one_result
from simstudy.engine import library_results
from simstudy.engine.fit_columns import FIELDS, Column, Outcome
from simstudy.engine.vectors import Labels, Vector, element_name, in_order_of, read_block_numbers, read_numbers, shown

# The numbers of one scalar, in order. "valued" is 0 for a test that has no estimate.
READ_FIELDS = (*FIELDS, "truth", "two_rays", "valued")
_FIELD_NAMES = dict(zip((*ESTIMATE_FIELDS, "two_rays"), READ_FIELDS, strict=False))
_BARE_NUMBER = (math.nan,) * (len(READ_FIELDS) - 3) + (0.0, 1.0)
_INTERCEPTS = ("Intercept", "const", "(Intercept)")
_ALLOWED = "a dict, an Estimate, a number, a tidy data frame, a fitted statsmodels model or a SciPy test result"

Failure = BaseException | Outcome | str
Extra = bool | int | float | str | None
Truths = Mapping[str, Vector | Column | float]
ReadScalar = tuple[str, tuple[float, ...], Failure | None]  # the estimand, READ_FIELDS, and why it has no value


class WithVectors(dict[str, Vector | Column | float]):
    """Truths of which some are vectors. The type spares a search of the truths in every fit."""


class Breach(InputError):
    """A scenario or an estimator returned something that the contract does not allow."""


@dataclass(slots=True)
class ReadEstimate:
    """A vector in one fit, or any estimand in a block. Replications lie along the first axis, and elements the last."""

    estimand: str
    labels: Labels | None  # None for a scalar
    fields: dict[str, NDArray[np.float64]]
    failure: Any = None


@dataclass(slots=True)
class ReadFit:
    scalars: list[ReadScalar]
    arrays: tuple[ReadEstimate, ...] = ()
    extras: dict[str, Any] | None = None
    used_level: bool = False  # Another library was asked for limits at the study's level.


def read_truth(sample: object, count: int | None = None) -> Truths:
    """``count`` is the number of replications, in the block form."""
    if not isinstance(sample, Sample):
        raise Breach(f"a scenario must return a Sample(data, truth={{...}}), not {type(sample).__name__}")
    truths: dict[str, Vector | Column | float] = {}
    try:
        for name, value in sample.truth.items():
            if count is not None or type(value) is not float:
                value = read_numbers(value) if count is None else read_block_numbers(value, count)
                truths = WithVectors(truths) if isinstance(value, Vector) else truths
            truths[str(name)] = value
    except AttributeError:
        raise Breach("a Sample's truth must map each estimand's name to one number or a vector") from None
    except (TypeError, ValueError) as error:
        raise Breach(f"the truth of '{name}' must be one number or a vector of numbers: {error}") from None
    return truths


def truths_at(block: Truths, position: int) -> Truths:
    """One replication's part of a block's true vectors. A scalar only marks its name."""
    truths = WithVectors(block)
    for name, truth in block.items():
        if isinstance(truth, Vector):
            truths[name] = truth._replace(values=truth.values[position % len(truth.values)])
    return truths


def as_block(each: Sequence[Truths]) -> Truths:
    """The truths of several replications as those of a block, which needs the same labels in all."""
    layouts = {tuple((name, getattr(truth, "labels", None)) for name, truth in truths.items()) for truths in each}
    if len(layouts) > 1:
        raise Breach("the replications of a block have different estimands")
    return {
        name: truth._replace(values=np.array([truths[name][0] for truths in each]))  # type: ignore[index]
        if isinstance(truth, Vector)
        else truth
        for name, truth in each[0].items()
    }


def read_fit(result: Any, truths: Truths, level: float) -> ReadFit:
    """Read one fit. This runs once a replication, so a scalar is read without NumPy."""
    read = ReadFit([])
    nan = math.nan
    has_vectors = type(truths) is WithVectors
    for estimand, given in result.items() if type(result) is dict else _by_estimand(result, truths, level, read):
        if not (has_vectors and isinstance(truths.get(estimand), Vector)):
            try:
                if not isinstance(given, Estimate):
                    read.scalars.append((estimand, (float(given), *_BARE_NUMBER), None))
                    continue
                fields = (
                    nan if given.value is None else float(given.value),
                    nan if given.se is None else float(given.se),
                    nan if given.df is None else float(given.df),
                    nan if given.lower is None else float(given.lower),
                    nan if given.upper is None else float(given.upper),
                    nan if given.p_value is None else float(given.p_value),
                    nan if given.reject is None else float(given.reject),
                    nan if given.truth is None else float(given.truth),
                    0.0 if given.two_rays is False else float(given.two_rays),
                    0.0 if given.value is None else 1.0,
                )
                if fields[-1] or given.p_value is not None or given.reject is not None:
                    read.scalars.append((estimand, fields, given.failure))
                    continue
            except (TypeError, ValueError):
                pass  # It may be a vector, or another library's result.
        _read_estimate(read, str(estimand), given, truths, level, None)
    if has_vectors and read.scalars and not read.arrays:
        _gather_elements(read, truths, level)
    return read


def read_block(result: object, truths: Truths, level: float, count: int) -> ReadFit:
    """Read what a block estimator returned. After a Breach, its fits are read one by one."""
    if not (isinstance(result, Mapping) or is_lone(result)):
        raise Breach("in the block form, an estimator must return a dict, an Estimate or an array")
    read = ReadFit([])
    for estimand, given in result.items() if isinstance(result, Mapping) else [_lone(result, truths)]:
        estimand = _lone(given, truths)[0] if estimand == LONE else estimand
        _read_estimate(read, str(estimand), given, truths, level, count)
    names = [estimate.estimand for estimate in read.arrays if estimate.labels is None]
    if len(names) == len(read.arrays) and _elements_among(names, truths):
        raise Breach("in the block form, a vector's elements must be returned together")
    if isinstance(result, Fit):
        read.extras = {
            str(name): [_read_extra(name, one_result(given, row, count, f"the extra '{name}'")) for row in range(count)]
            for name, given in result.extras.items()
        }
    return read


def is_lone(result: object) -> bool:
    """Whether it is one estimand's result, without a name."""
    return isinstance(result, Estimate | numbers.Real | np.ndarray | np.bool_ | list) or library_results.is_test(result)


def _by_estimand(result: Any, truths: Truths, level: float, read: ReadFit) -> Iterable[tuple[str, Any]]:
    """The (estimand, estimate) pairs of anything that an estimator may return. Its extras go into ``read``."""
    if is_lone(result):
        return [_lone(result, truths)]
    if isinstance(result, Fit):
        if result.extras and not result:
            raise Breach("a Fit needs at least one estimand beside its extras, such as {'correct': chosen == true}")
        read.extras = {str(name): _read_extra(name, value) for name, value in result.extras.items()}
        if LONE in result:
            return _by_estimand(result[LONE], truths, level, read)
    if library_results.is_tidy_frame(result) or library_results.is_model(result):
        return _terms(_from_library(read, "the result", result, level), truths)
    if hasattr(result, "columns"):
        if len(truths) == 1 and isinstance(next(iter(truths.values())), Vector):
            return [_lone(result, truths)]
        raise Breach(
            "a tidy data frame needs a column named estimate, p_value or reject, and names its rows in a column named "
            f"term or in its index. This one has {shown([str(name) for name in result.columns])}"
        )
    if not hasattr(result, "items"):
        raise Breach(f"an estimator must return {_ALLOWED}, not {type(result).__name__}")
    if hasattr(result, "iloc") and not truths.keys() & set(result.index) and _unlabelled_vector(truths):
        return _terms(Estimate(read_numbers(result)), truths)
    pairs: Iterable[tuple[str, object]] = result.items()
    return pairs


def _lone(result: object, truths: Truths) -> tuple[str, object]:
    if len(truths) == 1:
        return next(iter(truths)), result
    if not truths:
        is_test = library_results.is_test(result) or (isinstance(result, Estimate) and result.value is None)
        return "test" if is_test else "estimate", result
    raise Breach(f"a lone estimate needs a scenario with one truth, not {len(truths)}; return a dict")


def _terms(table: Estimate, truths: Truths) -> list[tuple[str, object]]:
    """A table's rows. Each is an estimand, unless the truth is one vector without labels, which they fill in order."""
    fields = {name: value for name in ESTIMATE_FIELDS if (value := getattr(table, name)) is not None}
    first = next(iter(fields.values()))
    if not isinstance(first, Vector):
        return [_lone(table, truths)]

    def rows(which: int | list[int]) -> Estimate:
        return Estimate(**{name: vector.values[which] for name, vector in fields.items()})

    terms = dict(enumerate(first.labels))
    pairs: list[tuple[str, object]] = []
    if (name := _unlabelled_vector(truths)) and not _elements_among(first.labels, truths):
        elements = [row for row, term in terms.items() if term not in truths]
        if len(elements) > np.size(truths[name][0]):  # type: ignore[index]
            elements = [row for row in elements if terms[row] not in _INTERCEPTS]
        labels = tuple(terms.pop(row) for row in elements)
        shape = (len(labels),)
        vectors = {key: Vector(vector.values[elements], labels, shape, True) for key, vector in fields.items()}
        pairs.append((name, Estimate(**vectors)))
    elif "reject" in fields and len(truths) == 1 and not _elements_among(first.labels, truths):
        name = next(iter(truths))
        if isinstance(truths[name], Vector) and set(first.labels) <= set(_INTERCEPTS):  # No term was selected.
            pairs.append((name, Estimate({}, reject=True)))
    return pairs + [(term, rows(row)) for row, term in terms.items()]


def _unlabelled_vector(truths: Truths) -> str | None:
    vectors = [(name, truth) for name, truth in truths.items() if isinstance(truth, Vector)]
    return vectors[0][0] if len(vectors) == 1 and not vectors[0][1].labelled else None


def _elements_among(names: Iterable[str], truths: Truths) -> dict[str, dict[str, str]]:
    """For each true vector, the label of each name that stands for one of its elements."""
    free = {str(name) for name in names if name not in truths}
    found = {}
    for estimand, truth in truths.items():
        if free and isinstance(truth, Vector):
            labels = {name: label for label in truth.labels if (name := element_name(estimand, label)) in free}
            if labels := labels or {label: label for label in truth.labels if truth.labelled and label in free}:
                found[estimand] = labels
    return found


def _gather_elements(read: ReadFit, truths: Truths, level: float) -> None:
    """Make a vector of the scalars that are named after the elements of a true one, as a model's terms are."""
    scalars = {str(scalar[0]): scalar for scalar in read.scalars}
    for estimand, labels in _elements_among(scalars, truths).items():
        if taken := labels.keys() - scalars.keys():
            raise Breach(f"'{min(taken)}' is a label of several true vectors. Return it under its vector's name")
        elements = [scalars.pop(name) for name in labels]
        table = np.array([fields for _, fields, _ in elements]).T
        table[0, [bool(failure) for _, _, failure in elements]] = np.nan
        shape = (len(labels),)
        vectors = {
            name: Vector(values, tuple(labels.values()), shape, True)
            for name, values in zip(_FIELD_NAMES, table, strict=False)
            if not np.isnan(values).all() or (name == "value" and table[-1].any())
        }
        labelled = {estimand: truths[estimand]._replace(labelled=True)}  # type: ignore[union-attr]
        _read_estimate(read, estimand, Estimate(**vectors), labelled, level, None)
    read.scalars = list(scalars.values())


def _from_library(read: ReadFit, what: str, given: object, level: float) -> Estimate:
    try:
        if library_results.is_tidy_frame(given):
            return library_results.from_tidy_frame(given)
        if library_results.is_model(given):
            estimate = library_results.from_model(given, level)
        elif library_results.is_test(given):
            estimate = library_results.from_test(given, level)
        else:
            return Estimate(given)
    except (TypeError, ValueError) as error:
        raise Breach(f"{what} cannot be read: {error}") from None
    read.used_level |= estimate.lower is not None
    return estimate


def _read_estimate(read: ReadFit, name: str, given: object, truths: Truths, level: float, count: int | None) -> None:
    """Add an estimand whose fields may be vectors, of one fit or of a block of ``count``."""
    estimate = given if isinstance(given, Estimate) else _from_library(read, f"'{name}'", given, level)
    if count is None and library_results.is_test(given) and np.shape(estimate.p_value)[:1] == (1,):
        # A block estimator has made this test on a block of one.
        estimate = Estimate(**{key: one_result(getattr(estimate, key), 0, 1, name) for key in ESTIMATE_FIELDS})
    if type(given) is tuple and not isinstance(truths.get(name), Vector):
        raise Breach(f"'{name}' is a tuple. For an estimate and its SE, return Estimate(value, se=se)")
    fields: dict[str, Any] = {}
    for attribute, key in _FIELD_NAMES.items():
        value = getattr(estimate, attribute)
        if value is not None and not (key == "two_rays" and value is False):
            try:
                fields[key] = read_numbers(value) if count is None else read_block_numbers(value, count)
            except (TypeError, ValueError) as error:
                raise Breach(f"'{name}' must be a number, a vector, or an Estimate of those: {error}") from None
    if not fields.keys() & {"estimate", "p_value", "reject"}:
        if not estimate.failure:
            raise Breach(f"'{name}' needs a value, a p_value or reject")
        fields["estimate"] = math.nan if count is None else np.full(count, np.nan)

    truth = _truth_to_match(fields, truths.get(name))
    vectors = [value for key, value in fields.items() if isinstance(value, Vector) and key != "truth"]
    has_one = all(len(vector.labels) == 1 for vector in vectors)
    is_scalar = (truth is not None and not isinstance(truth, Vector) and has_one) or (
        not vectors and (not isinstance(truth, Vector) or len(truth.labels) == 1)
    )
    if not is_scalar:
        read.arrays += (_read_vector(name, fields, truth, estimate.failure, count),)
        return
    if isinstance(truth, Vector):
        fields["truth"] = truth
    fields = {key: value.values[..., 0] if isinstance(value, Vector) else value for key, value in fields.items()}
    if count is None:
        numbers = {"two_rays": 0.0, "valued": "estimate" in fields} | fields
        read.scalars.append((name, tuple(float(numbers.get(key, math.nan)) for key in READ_FIELDS), estimate.failure))
    else:
        read.arrays += (ReadEstimate(name, None, fields, estimate.failure),)


def _truth_to_match(fields: dict[str, Any], truth: Any) -> Any:
    """The estimator's own truth takes the place of the scenario's, unless it is only that of the selected terms."""
    own = fields.get("truth")
    if not isinstance(own, Vector):
        return truth if own is None or isinstance(truth, Vector) else None
    selects = "reject" in fields and own.labelled and isinstance(truth, Vector) and truth.labelled
    if selects and (values := in_order_of(truth, own, may_omit=True)) is not None:
        fields["truth"] = truth._replace(values=np.where(np.isnan(values), truth.values, values))
    return fields["truth"]


def _with_shared_labels(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """An array beside a Series is in that Series' order, as p-values computed from it are."""
    own = {key: value for key, value in fields.items() if isinstance(value, Vector) and key != "truth"}
    labelled = [vector for vector in own.values() if vector.labelled]
    for key, vector in own.items():
        orders = {other.labels: other for other in labelled if other.shape == vector.shape}
        if orders and not vector.labelled:
            if len(orders) > 1:
                raise Breach(f"the {key} of '{name}' has no labels, and its other fields have them in different orders")
            fields = fields | {key: next(iter(orders.values()))._replace(values=vector.values)}
    return fields


def _without_intercept(given: Any, truth: Vector) -> Any:
    """A model's intercept is left out where the truth has no place for it."""
    if not (isinstance(given, Vector) and given.labelled and given.labels and given.labels[0] in _INTERCEPTS):
        return given
    has_a_place = given.labels[0] in truth.labels if truth.labelled else len(given.labels) <= len(truth.labels)
    return given if has_a_place else Vector(given.values[..., 1:], given.labels[1:], (len(given.labels) - 1,), True)


def _read_vector(name: str, fields: dict[str, Any], truth: object, failure: Any, count: int | None) -> ReadEstimate:
    """Put every field in the order of the truth's elements, or where there is no truth in that of its longest field."""
    fields = _with_shared_labels(name, fields)
    if isinstance(truth, Vector):
        fields = {key: _without_intercept(value, truth) for key, value in fields.items()}
    vectors = {key: value for key, value in fields.items() if isinstance(value, Vector)}
    if isinstance(truth, Vector):
        reference = truth
        if not vectors.keys() - {"truth"} and not np.isnan(fields.get("estimate", 0.0)).all():
            raise Breach(f"'{name}' is one number, but its truth has {truth.describe()}")
        fields = {"truth": truth} | fields
    elif truth is None:
        reference = max(vectors.values(), key=lambda vector: (vector.labelled, len(vector.labels)))
    else:
        raise Breach(f"'{name}' has {next(iter(vectors.values())).describe()}, but its truth is one number")

    selects = "reject" in fields
    shape = (len(reference.labels),) if count is None else (count, len(reference.labels))
    aligned = {}
    for key, value in fields.items():
        if not isinstance(value, Vector):
            aligned[key] = np.empty(shape)
            aligned[key].T[:] = value
        elif (values := in_order_of(reference, value, selects)) is None:
            raise _mismatch(name, key, value, reference, "its truth" if reference is truth else "another field")
        else:
            aligned[key] = values
    if selects and vectors:
        # A label that is left out was not selected.
        listing = vectors.get("reject") or next(iter(vectors.values()))
        if len(listing.labels) < len(reference.labels):
            listed = in_order_of(reference, listing._replace(values=np.ones(len(listing.labels))), True)
            aligned["reject"] = np.where(listed == 1, aligned["reject"], 0.0)
    return ReadEstimate(name, reference.labels, aligned, failure)


def _mismatch(name: str, key: str, given: Vector, reference: Vector, whose: str) -> Breach:
    advice = ""
    if given.labelled and reference.labelled:
        if unknown := [label for label in given.labels if label not in set(reference.labels)]:
            advice = f". Not expected: {shown(unknown)}"
        else:
            lacking = [label for label in reference.labels if label not in set(given.labels)]
            advice = f". Lacking: {shown(lacking)}. If those were not selected, pass reject=True for the others"
    elif given.labelled and given.shape == reference.shape:
        advice = ". Those are out of order, so give the truth labels too"
    return Breach(f"the {key} of '{name}' has {given.describe()}, but {whose} has {reference.describe()}{advice}")


def _read_extra(name: object, value: object) -> Extra:
    if isinstance(value, np.generic) or getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    if isinstance(value, str):
        return str(value).encode(errors="replace").decode()
    if value is None or isinstance(value, bool) or (type(value) is int and abs(value) < 2**53):
        return value
    if isinstance(value, numbers.Real):
        return None if value != value else float(value)
    raise Breach(f"the extra '{name}' must be one number, boolean or label, not {type(value).__name__}")
