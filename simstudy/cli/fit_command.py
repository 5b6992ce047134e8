"""The words of ``simstudy fit``, as estimators and their options."""

from collections.abc import Iterable

from simstudy.cli.values import Kind, read_value
from simstudy.fitting.fitted import Fitted, fit_methods
from simstudy.fitting.request import Method, is_for_the_reader, read_methods
from simstudy.study.grammar import split_list, split_words


def fit_command(file: str, words: Iterable[str]) -> Fitted:
    words = list(words)
    first_option = next((position for position, word in enumerate(words) if "=" in word), len(words))
    methods = read_methods([name for word in words[:first_option] for name in split_list(word)])
    texts = split_words(words[first_option:])
    return fit_methods(file, methods, {key: read_value(text, _kind(key, text, methods)) for key, text in texts.items()})


def _kind(key: str, text: str, methods: list[Method]) -> Kind:
    if is_for_the_reader(key, methods):
        return Kind.NAMES if key in ("order", "missing", "codes") else Kind.TEXT
    if key in ("treated", "categorical"):
        return Kind.NAMES
    takers = [method for method in methods if method.signature.takes(key)]
    if any(method.wants_list(key) for method in takers):
        is_numeric = any("float" in str(method.signature.annotations.get(key)) for method in takers)
        return Kind.NUMBERS if is_numeric else Kind.NAMES
    if any(method.is_textual(key) for method in takers) or key in ("weights", "cluster", "sheet") or "~" in text:
        return Kind.TEXT
    return Kind.VALUE
