"""The interface through which the engine calls things, and the columns in which it keeps their results."""

import os
from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy.engine.fit_columns import WHOLE_FIT, Fits, join
from simstudy.simulating.requests import resolve
from simstudy.study.functions import Function, PythonFunction
from simstudy.study.signature import Signature


class Foreign(Function):
    """Stands for code in another language: it is not callable, and Python cannot see its keywords."""

    def __init__(self, body, defaults, takes=(), version="1"):
        self.body = body
        self.defaults = defaults
        self.takes = takes
        self.version = version

    def signature(self, role, suppliable):
        annotations = {name: type(default) for name, default in self.defaults.items()}
        return Signature(self.defaults, annotations, tuple(name for name in self.takes if name in suppliable), False)

    def identity(self, texts=()):
        return {"script": self.version}

    @property
    def call(self):
        return lambda first, **keywords: self.body(first, self.defaults | keywords)


def foreign_study(shift=0.0, changed=None):
    """Only ``changed`` alters an identity. ``shift`` shows which run computed a row."""

    def draw(rng, given):
        return simstudy.Sample(np.full(given["n"], given["prepared"]), {"mean": 0.0})

    parts = {
        "study": Foreign(draw, {"n": 2}, takes=["prepared"]),
        "prepare": Foreign(lambda rng, given: given["height"], {"height": 1.0}),
        "estimators": Foreign(lambda data, given: given["scale"] * data.sum() + shift, {"scale": 1.0}),
    }
    if changed:
        parts[changed].version = "2"
    return parts | {"estimators": {"total": parts["estimators"]}, "replications": 1, "workers": 1, "audit": False}


def test_overrides_reach_a_function_that_is_not_callable():
    overrides = ["scenario.n=3,4", "scenario.height=2", "estimators.total.scale=1,10"]
    rows = simstudy.run(**foreign_study(), overrides=overrides).estimates
    assert sorted(rows["estimate"]) == [6, 8, 60, 80]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("scenario.nn=3", "Did you mean 'scenario.n'"),
        ("scenario.hieght=3", "Did you mean 'scenario.height'"),
        ("estimators.total.scael=3", "Did you mean 'estimators.total.scale'"),
        ("scenario.n=2.5", "must be a whole number"),
    ],
)
def test_its_own_signature_finds_mistakes(word, message):
    with pytest.raises(simstudy.InputError, match=message):
        resolve(**foreign_study(), overrides=[word])


@pytest.mark.parametrize(("changed", "expected"), [(None, 2), ("study", 102), ("prepare", 102), ("estimators", 102)])
def test_rows_are_computed_again_when_its_identity_changes(tmp_path, changed, expected):
    simstudy.run(**foreign_study(), output=tmp_path / "out")
    again = simstudy.run(**foreign_study(100.0, changed), output=tmp_path / "out")
    assert list(again.estimates["estimate"]) == [expected]


def test_a_function_is_started_before_its_calls_and_closed_after_them(tmp_path):
    class Logged(PythonFunction):
        def __init__(self, folder):
            super().__init__(lambda data: self.log("call ") or float(data.mean()))
            self.folder = folder

        def log(self, word):
            with Path(self.folder, str(os.getpid())).open("a") as file:
                file.write(word)

        def start(self):
            self.log("start ")

        def close(self):
            self.log("close ")

    def scenario(rng):
        return simstudy.Sample(rng.normal(size=5), {"mean": 0.0})

    logs = tmp_path / "logs"
    logs.mkdir()
    results = simstudy.run(scenario, {"logged": Logged(str(logs))}, replications=3, workers=1, audit=False)
    assert list(results.estimates["status"]) == ["ok"] * 3
    assert [log.read_text() for log in logs.iterdir()] == ["start call call call close "]


def test_a_python_function_gives_its_signature_and_identity():
    def one(data, rng, trim=0.1):
        return 1.0

    def two(data, rng, trim=0.1):
        return 2.0

    signature = PythonFunction(one).signature("The estimator", ["rng"])
    assert (signature.defaults, signature.supplied) == ({"trim": 0.1}, ("rng",))
    assert PythonFunction(one).identity() == PythonFunction(one).identity() != PythonFunction(two).identity()


def test_a_joined_column_is_constant_only_if_all_its_pieces_agree():
    pieces = [Fits(0, 2), Fits(2, 4)]
    for piece in pieces:
        piece.set_constant(WHOLE_FIT, 0.0)
        piece.set_constant(("mean", "truth"), float(piece.start))
    whole = join(pieces, 0, 4)
    assert whole.constant == {WHOLE_FIT}
    np.testing.assert_array_equal(whole.columns["mean", "truth"], [0, 0, 2, 2])
    assert not join(pieces, 0, 5).constant
