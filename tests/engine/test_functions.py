"""The interface through which the engine calls things, and the columns in which it keeps their results."""

import os
from pathlib import Path

import numpy as np

import simstudy
from simstudy.engine.fit_columns import WHOLE_FIT, Fits, join
from simstudy.engine.functions import PythonFunction


def test_a_function_is_started_before_its_calls_and_closed_after_them(tmp_path):
    class Logged(PythonFunction):
        def __init__(self, folder):
            super().__init__(lambda data: self.log("call ") or float(data.mean()))
            self.folder = folder

        def __call__(self, data):
            raise AssertionError("The engine must use `call`.")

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
