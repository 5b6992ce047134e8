"""Folders of earlier releases, and damaged ones."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from helpers import METHODS, STUDY, assert_same_rows, calls

import simstudy
from simstudy import InputError
from simstudy.methods import principal, regression
from simstudy.study.targets import Importer

FORMAT_1 = Path(__file__).with_name("format_1")
pytestmark = pytest.mark.filterwarnings("ignore:The run in .* is incomplete")


@pytest.fixture
def old(here):
    shutil.copytree(FORMAT_1, here, dirs_exist_ok=True)
    return pd.read_parquet("finished/estimates.parquet")


def assert_close_rows(left, right):
    """The fixtures were made on one processor, and the tests may run on another."""
    left, right = (rows.drop(columns="reject", errors="ignore") for rows in (left, right))  # new in version 2
    pd.testing.assert_frame_equal(left, right, rtol=1e-12, atol=1e-14, check_dtype=False)


def test_format_1_opens_whole_and_unchanged(old, here):
    assert_same_rows(old, simstudy.load("finished").estimates)
    assert simstudy.load("finished").summary(level=0.9)["replications"].tolist() == [20] * 4
    assert simstudy.load("finished").report().exists()
    assert_same_rows(old.query("n == 5"), simstudy.load("interrupted").estimates)
    journal = "interrupted/work/fits.sqlite"
    assert (here / journal).read_bytes() == (FORMAT_1 / journal).read_bytes()
    with pytest.raises(InputError, match="shard 2/2"):
        simstudy.load("sharded")
    assert_same_rows(old, simstudy.merge(["sharded", "other_shard"], "whole").estimates)
    assert simstudy.replay("finished", 3, {"n": 8}).differences == []


@pytest.mark.parametrize("folder", ["finished", "interrupted"])
def test_running_into_format_1_gives_its_rows_again_and_keeps_the_old_ones(old, folder):
    before = simstudy.load(folder).estimates
    assert_close_rows(old, simstudy.run("study.yaml", output=folder).estimates)
    simstudy.run("study.yaml", output=folder, seed=2, audit=False)
    assert_same_rows(before, simstudy.load(f"{folder}/format-1").estimates)


def test_running_into_a_shard_of_format_1_keeps_it(old):
    assert_close_rows(old, simstudy.run("study.yaml", output="sharded", audit=False).estimates)
    assert_same_rows(old, simstudy.merge(["sharded/format-1", "other_shard"], "whole").estimates)


@pytest.fixture
def study(write):
    write("methods.py", METHODS)
    return write("s.yaml", STUDY.replace("mean: [0, 1]", "mean: range(12)").replace("20", "300"))


def cut(path, share):
    os.truncate(path, int(Path(path).stat().st_size * share))


@pytest.mark.parametrize("share", [0, 0.63, 0.999])
def test_a_truncated_journal_is_rebuilt_from_the_tables(study, here, share):
    expected = simstudy.run(study, output=None, replications=310).estimates
    simstudy.run(study)
    calls(here)
    cut("out/work/fits.sqlite", share)
    with pytest.warns(UserWarning, match="is damaged"):
        assert_same_rows(expected, simstudy.run(study, replications=310).estimates)
    assert calls(here) == {"average": 120, "middle": 120}


def test_with_the_tables_gone_too_what_survives_is_kept(study, here):
    expected = simstudy.run(study).estimates
    calls(here)
    cut("out/work/fits.sqlite", 0.77)
    cut("out/estimates.parquet", 0.5)
    with pytest.warns(UserWarning, match="is damaged"):
        assert_same_rows(expected, simstudy.run(study).estimates)
    assert 0 < sum(calls(here).values()) < len(expected) / 2


@pytest.mark.parametrize(("name", "has_journal"), [("estimates", True), ("summary", True), ("summary", False)])
def test_a_truncated_table_is_rebuilt(study, here, name, has_journal):
    first = simstudy.run(study, replications=20)
    estimates, summary = first.estimates, first.summary()
    calls(here)
    if not has_journal:
        shutil.rmtree("out/work")
    cut(f"out/{name}.parquet", 0.5)
    with pytest.warns(UserWarning, match=f"{name}.parquet in out was missing or damaged"):
        pd.testing.assert_frame_equal(simstudy.load("out").summary(), summary)
    cut(f"out/{name}.parquet", 0.5)
    with pytest.warns(UserWarning) if not has_journal else open(os.devnull):  # noqa: PTH123
        assert_same_rows(estimates, simstudy.run(study, replications=20).estimates)
    assert calls(here) == {}


def test_tables_without_their_journal_are_not_passed_off_when_stale(study, write):
    write("methods.py", METHODS.replace("SHRINK * y", "(1 + os.path.exists('flag')) * y"))
    simstudy.run(study, replications=5)
    shutil.rmtree("out/work")
    assert simstudy.run(study, replications=5, audit=True).complete
    write("flag", "")
    with pytest.raises(InputError, match="only copy"):
        simstudy.run(study, replications=5, audit=True)


ON_ANOTHER_NODE = """
    import contextlib, socket, sys
    import simstudy.store.folder
    simstudy.store.folder.FileLock = lambda *arguments, **keywords: contextlib.nullcontext()
    socket.gethostname = lambda: "node-" + sys.argv[1]
    simstudy.run("s.yaml", shard=sys.argv[1], replications=2, grid={"mean": [0]})
"""


def test_a_live_shard_keeps_its_journal_where_locks_are_local(study, write, here):
    waiting = "while os.path.exists('hold') and sys.argv[1] == '1/2': time.sleep(0.02)"
    write("methods.py", METHODS.replace("time.sleep(pause)", waiting).replace("import os", "import os, sys"))
    write("hold", "")
    command = [sys.executable, write("node.py", ON_ANOTHER_NODE)]
    first = subprocess.Popen([*command, "1/2"])
    try:
        while not (here / "average.calls").exists():
            assert first.poll() is None
            time.sleep(0.02)
        subprocess.run([*command, "2/2"], check=True)
        assert len(list(here.glob("out/work/shard-1-of-2*.sqlite"))) == 1
    finally:
        (here / "hold").unlink()
    assert (first.wait(60), len(simstudy.load("out").estimates)) == (0, 4)


def test_a_stored_study_finds_a_bundled_function_that_has_moved(write):
    """A run from Python stores the name of the file that holds each function."""
    targets = "scenario: {_target_: simstudy.methods.principal.scenario.principal}\nestimators:\n"
    targets += "  joint: {_target_: simstudy.methods.principal.joint.er_joint}\n"
    stored = simstudy.run(write("study.yaml", targets), replications=3).estimates
    assert_same_rows(stored, simstudy.run(principal.principal, {"joint": principal.er_joint}, replications=3).estimates)
    moved = Importer(None).function("simstudy.methods.regression.treated_effects.ps_matching")
    assert moved is regression.ps_matching
