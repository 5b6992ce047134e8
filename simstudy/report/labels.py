"""The printed names of factors and their values. Summaries and selections keep the real ones."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType

import pandas as pd

from simstudy.contract import InputError, nearest
from simstudy.naming import EXTRA_PREFIX
from simstudy.tables import cell_key, cell_text

_IN_USE: ContextVar[Mapping[str, str]] = ContextVar("labels", default=MappingProxyType({}))
_NAMED = ("estimator", "estimand")
# A vector's element, or an estimator with a swept option, takes the label of its stem.
_STEM = re.compile(r"[^\[(]*?(?= ?[\[(]|$)")


@contextlib.contextmanager
def labelled(labels: Mapping[str, str]) -> Iterator[None]:
    """Lay out or draw inside this, as with ``style.look``. The keys are ``NAME`` and ``NAME.VALUE``."""
    token = _IN_USE.set(labels)
    try:
        yield
    finally:
        _IN_USE.reset(token)


def labels_in_use() -> Mapping[str, str]:
    return _IN_USE.get()


def name_text(factor: str) -> str:
    labels = _IN_USE.get()
    return next((labels[key] for key in _spellings(factor) if key in labels), factor)


def names_text(factors: Sequence[str]) -> str:
    return ", ".join(map(name_text, factors))


def value_text(factor: str, value: object) -> str:
    text = cell_text(value)
    if not _IN_USE.get():
        return text or "null"
    if factor not in _NAMED:
        return _label_of_value(factor, value) or text or "null"
    stem = _stem(text)
    return _label_of_name(factor, text) or (_label_of_name(factor, stem) or stem) + text[len(stem) :] or "null"


def spelled_value_text(factor: str, spelled: str) -> str:
    """For a value that is already text, and may have been a number or a boolean."""
    return _label_of_value(factor, spelled) or _label_of_value(factor, cell_key(spelled)) or spelled


def estimator_text(name: object) -> str:
    return value_text("estimator", name)


def estimand_text(name: object) -> str:
    """A file's one estimand has no name."""
    return value_text("estimand", name) if name != "" else ""


def value_texts(column: pd.Series) -> pd.Series:
    """Of a factor's column."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = [estimand_text(one) if column.name == "estimand" else value_text(str(column.name), one) for one in values]
    return pd.Series([texts[code] for code in codes], column.index, object, column.name)


def has_labelled_values(column: pd.Series) -> bool:
    return any(_label_of_value(str(column.name), value) for value in column.unique())


def relabelled(table: pd.DataFrame, factors: Sequence[str]) -> pd.DataFrame:
    """With the printed names of these columns, and of their values."""
    printed = table.assign(**{name: value_texts(table[name]) for name in factors})
    return printed.rename(columns={name: name_text(name) for name in factors})


def check_labels(labels: Mapping[str, str], levels: Mapping[str, Collection[object]], is_whole: bool = True) -> None:
    """``levels`` has each factor's values. Before a run they are not whole, so a label may be for some other value."""
    estimators = [text for name in map(str, levels["estimator"]) for text in (name, _stem(name))]
    factors = {spelling: factor for factor in levels for spelling in _spellings(factor)}
    for key in labels:
        if key in factors or key in estimators or (not is_whole and key.startswith(EXTRA_PREFIX)):
            continue
        name = max((name for name in factors if key.startswith(f"{name}.")), key=len, default=None)
        if name is None:
            raise InputError(
                f"labels names '{key}', which is no parameter or estimator. {nearest(key, [*factors, *estimators])} "
                "A value is labelled as PARAMETER.VALUE, and an estimand as estimand.NAME."
            )
        value, held = key.removeprefix(f"{name}."), levels[factors[name]]
        known = [*held, *(_stem(str(one)) for one in held if name in _NAMED)]
        if (is_whole or name == "estimator") and cell_key(value) not in map(cell_key, known):
            raise InputError(
                f"labels names '{key}', but {name} is never {value}. {nearest(value, map(cell_text, held))}"
            )
    with labelled(labels):
        _refuse_alike({factor: name_text(factor) for factor in levels if not factor.startswith(EXTRA_PREFIX)})
        for factor, values in levels.items():
            _refuse_alike({cell_text(value): value_text(factor, value) for value in values})


def _refuse_alike(printed: Mapping[str, str]) -> None:
    first: dict[str, str] = {}
    for name, text in printed.items():
        if first.setdefault(text, name) != name and text in _IN_USE.get().values():
            raise InputError(f"labels would print both {first[text]} and {name} as '{text}'.")


def _spellings(factor: str) -> list[str]:
    if factor in _NAMED:
        return [factor]
    plain = factor.removeprefix("scenario.")
    return [plain] if plain.startswith(EXTRA_PREFIX) else [plain, EXTRA_PREFIX + plain]


def _stem(name: str) -> str:
    found = _STEM.match(name)
    return found[0] if found else name


def _label_of_name(factor: str, name: str) -> str | None:
    labels = _IN_USE.get()
    return labels.get(f"{factor}.{name}") or (labels.get(name) if factor == "estimator" else None)


def _label_of_value(factor: str, value: object) -> str | None:
    """Any spelling of a number serves, unless the value is text: the label 1.10 is not 1.1."""
    own = {
        key.removeprefix(f"{name}."): text
        for name in _spellings(factor)
        for key, text in _IN_USE.get().items()
        if key.startswith(f"{name}.")
    }
    if isinstance(value, str) and not value.startswith(("[", "{")):
        return own.get(value)
    return next((text for spelled, text in own.items() if cell_key(spelled) == cell_key(value)), None)
