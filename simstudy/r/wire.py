"""R's own serialisation, version 2 in native binary, as "R Internals" describes it in section 1.8.

Only vectors, lists and their attributes are written and read. R turns anything else into those before it sends it.
"""

import functools
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NULL, SYMBOL, PAIRLIST, CHARACTERS, LOGICAL, INTEGER, REAL, COMPLEX, STRING, LIST, RAW = (
    254,
    1,
    2,
    9,
    10,
    13,
    14,
    15,
    16,
    19,
    24,
)
_REFERENCE = 255
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG = 1 << 8, 1 << 9, 1 << 10
_ASCII, _UTF8 = 64 << 12, 8 << 12
_DTYPES = {LOGICAL: np.int32, INTEGER: np.int32, REAL: np.float64, COMPLEX: np.complex128, RAW: np.uint8}
_ONE, _TWO = struct.Struct("=i"), struct.Struct("=ii")
_END = _ONE.pack(NULL)
_R_2_3 = 0x020300  # the oldest R that reads this version

HEADER = b"B\n" + struct.pack("=iii", 2, _R_2_3, _R_2_3)
NA_INTEGER = -(2**31)
NA_REAL = float(np.array(0x7FF00000000007A2, np.uint64).view(np.float64))
LONGEST = 2**31 - 1

Encoded = list[Any]  # pieces of bytes, which are joined only once


class Logical(np.ndarray):
    """An R logical vector, as the integers that R holds: 0, 1 and NA_INTEGER."""


def null() -> Encoded:
    return [_END]


def vector(kind: int, values: NDArray[Any], attributes: bytes = b"", is_object: bool = False) -> Encoded:
    """``attributes`` come from :func:`pairs`. An object is a vector that has a class among them."""
    return [_heading(kind, values.size, attributes, is_object), np.ascontiguousarray(values, _DTYPES[kind]), attributes]


def strings(texts: Sequence[str | None], attributes: bytes = b"") -> Encoded:
    return [_heading(STRING, len(texts), attributes, False), b"".join(map(_characters, texts)), attributes]


def items(encoded: Sequence[Encoded], attributes: bytes = b"", is_object: bool = False) -> Encoded:
    """A list."""
    pieces: Encoded = [_heading(LIST, len(encoded), attributes, is_object)]
    for item in encoded:
        pieces += item
    pieces.append(attributes)
    return pieces


def pairs(attributes: Mapping[str, Encoded]) -> bytes:
    tagged = (
        _TWO.pack(PAIRLIST | _HAS_TAG, SYMBOL) + _characters(name) + joined(value) for name, value in attributes.items()
    )
    return b"".join(tagged) + _END if attributes else b""


@functools.lru_cache(maxsize=256)
def names(labels: tuple[str, ...]) -> bytes:
    return pairs({"names": strings(labels)})


def joined(pieces: Iterable[Any]) -> bytes:
    return b"".join(pieces)


def _heading(kind: int, length: int, attributes: bytes, is_object: bool) -> bytes:
    if length > LONGEST:
        raise ValueError(f"a vector for R may have at most {LONGEST:,} elements")
    return _TWO.pack(kind | (_HAS_ATTRIBUTES if attributes else 0) | (_IS_OBJECT if is_object else 0), length)


@functools.lru_cache(maxsize=4096)
def _characters(text: str | None) -> bytes:
    if text is None:
        return _TWO.pack(CHARACTERS, -1)
    if "\0" in text:
        raise ValueError("R's text cannot hold the zero character")
    content = text.encode()
    return _TWO.pack(CHARACTERS | (_ASCII if text.isascii() else _UTF8), len(content)) + content


def read(message: bytearray) -> Any:
    """Numbers become arrays, text a list of strings, and a list a list or, if it has names, a dict."""
    return _Reader(message).item()


class _Reader:
    def __init__(self, message: bytearray) -> None:
        self.message = message
        self.place = len(HEADER)
        self.symbols: list[str | None] = []

    def item(self) -> Any:
        flags = self._integer()
        kind = flags & 0xFF
        if kind == NULL:
            return None
        length = self._integer()
        value: Any
        if kind == LIST:
            value = [self.item() for _ in range(length)]
        elif kind == STRING:
            value = [self._text() for _ in range(length)]
        else:
            value = np.frombuffer(self.message, _DTYPES[kind], length, self.place)
            self.place += value.nbytes
            value = value.view(Logical) if kind == LOGICAL else value
        labels = self._attributes().get("names") if flags & _HAS_ATTRIBUTES else None
        return dict(zip(labels, value, strict=True)) if kind == LIST and labels is not None else value

    def _attributes(self) -> dict[str | None, Any]:
        attributes = {}
        while self._integer() != NULL:
            flags = self._integer()
            if flags & 0xFF != _REFERENCE:
                self.symbols.append(self._text())
            name = self.symbols[(flags >> 8) - 1 if flags & 0xFF == _REFERENCE else -1]
            attributes[name] = self.item()
        return attributes

    def _integer(self) -> int:
        self.place += 4
        number: int = _ONE.unpack_from(self.message, self.place - 4)[0]
        return number

    def _text(self) -> str | None:
        length = _TWO.unpack_from(self.message, self.place)[1]
        self.place += 8 + max(length, 0)
        return None if length < 0 else self.message[self.place - length : self.place].decode(errors="replace")
