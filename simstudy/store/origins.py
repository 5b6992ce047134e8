"""What stored rows rest on, besides the code and values in their keys."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from simstudy.study.inputs import Input


@dataclass
class Origin:
    """The circumstances in which one run made the rows of one estimator."""

    key: str  # a later run's sorts later
    scenario: str
    estimator: str
    inputs: dict[Input, str] = field(default_factory=dict)  # the digest of each
    versions: dict[str, str] = field(default_factory=dict)
    # What every summary must say of these rows: for each text its cells' keys, or None for all.
    caveats: dict[str, list[str] | None] = field(default_factory=dict)
    audited: list[tuple[str, int, list[float]]] = field(default_factory=list)  # cell, position, summary of the data
    prepare_seconds: float = 0.0
    changed: str = ""  # the input that now differs. The rows hold again if it changes back
    refuted: str = ""  # why the rows are known not to hold
    revision: int = 0
    level: float | None = None  # that of any limits which were asked of another library's result

    @property
    def stale(self) -> str:
        return self.refuted or self.changed

    def to_json(self) -> dict[str, object]:
        return {**vars(self), "inputs": [[*used, digest] for used, digest in self.inputs.items()]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Origin":
        inputs = {Input(kind, name): digest for kind, name, digest in stored["inputs"]}
        return cls(**{**stored, "inputs": inputs})


def same_origins(one: Iterable[Origin], other: Iterable[Origin]) -> bool:
    """Whether tables made from either would be the same."""
    return {o.key: json.dumps(o.caveats) for o in one} == {o.key: json.dumps(o.caveats) for o in other}


def conflicting_input(origins: Iterable[Origin]) -> Input | None:
    """One that was not the same for all of them."""
    digests: dict[Input, str] = {}
    for origin in origins:
        for used, digest in origin.inputs.items():
            if digests.setdefault(used, digest) != digest:
                return used
    return None
