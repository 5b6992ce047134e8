"""Promises 4 and 5: nothing stale, nothing lost."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from helpers import METHODS, STUDY, assert_same_rows, calls, run, without_time

import simstudy
from simstudy import InputError

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")


@pytest.fixture
def study(write):
    write("methods.py", METHODS)
    return write("s.yaml", STUDY)


def again(study, *words):
    return simstudy.run(study, overrides=["workers=1", *words])


def start(*words, **options):
    command = [sys.executable, "-m", "simstudy", "run", *map(str, words)]
    return subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def wait_for_calls(here, count):
    deadline = time.monotonic() + 60
    while not ((path := here / "average.calls").exists() and path.stat().st_size >= count):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_only_new_work_is_done(study, here):
    first = again(study).estimates
    assert calls(here) == {"average": 40, "middle": 40}
    again(study, "estimators=[middle,average]", "scenario.mean=1,0", "level=0.9")
    assert calls(here) == {}
    again(study, "replications=30", "scenario.mean=0,1,2")
    assert calls(here) == {"average": 50, "middle": 50}
    assert len(again(study, "replications=3", "estimators=[middle]", "scenario.mean=5").estimates) == 3
    assert calls(here) == {"middle": 3}
    assert_same_rows(first, again(study).estimates)
    assert calls(here) == {}


def test_an_edit_recomputes_what_it_touches_and_says_why(study, here, write, capsys):
    first = again(study).estimates.query("estimator == 'average'")
    calls(here)
    write(
        "methods.py",
        METHODS.replace("SHRINK = 1.0", "SHRINK = 0.5") + "\n    def new(data):\n        return 0\n",
    )
    second = again(study, "estimators.new._target_=methods.new").estimates.query("estimator == 'average'")
    assert calls(here) == {"average": 40}
    assert second["estimate"].tolist() == (first["estimate"] / 2).tolist()
    assert "Computing estimator average again: the code changed (SHRINK)" in capsys.readouterr().err
    again(study, "estimators.average.pause=0.001")
    assert calls(here) == {"average": 40}
    assert "pause went from its default to 0.001" in capsys.readouterr().err
    write("methods.py", METHODS.replace("rng.normal(mean, 1, n)", "rng.normal(mean, 2, n)"))
    again(study)
    assert calls(here) == {"average": 40, "middle": 40}


def test_a_changed_library_version_is_reported(study, here, capsys):
    again(study)
    manifest = json.loads((here / "out/manifest.json").read_text())
    manifest["versions"]["numpy"] = "0.1"
    (here / "out/manifest.json").write_text(json.dumps(manifest))
    again(study)
    assert "Stored rows were made with 0.1" in capsys.readouterr().err
    for replications in (30, 40):
        assert again(study, f"replications={replications}").manifest.earlier_versions == {"numpy": ["0.1"]}
    assert again(study, "seed=2").manifest.earlier_versions == {}


@pytest.mark.slow
def test_a_higher_timeout_retries_only_the_timed_out_fits(here):
    def slow(data):
        with open("slow.calls", "a") as file:  # noqa: PTH123
            file.write(".")
        time.sleep(0.5 * (data["y"][0] > 1))
        return 0.0

    def attempt(timeout):
        failures = run(estimators=[slow], replications=14, timeout=timeout, output="out").summary()["failures"][0]
        return failures, calls(here).get("slow", 0)

    late, _ = attempt(0.2)
    assert late > 0
    assert [attempt(0.2), attempt(30), attempt(None)] == [(late, 0), (0, late), (0, 0)]


def test_clean_shows_and_removes_stale_rows_and_keeps_valid_ones(study, here, write, cli):
    again(study)
    write("methods.py", METHODS.replace("SHRINK = 1.0", "SHRINK = 0.5"))
    again(study)
    again(study, "scenario.mean=0")
    assert "stale: the code of estimator average changed" in cli("clean", "out", "--dry-run").stdout
    assert simstudy.clean("out")[["what", "fits"]].to_numpy().tolist() == [["estimator average", 40]]
    calls(here)
    again(study)
    assert (calls(here), len(simstudy.clean("out"))) == ({}, 0)
    again(study, "scenario.mean=0")
    cli("clean", "out", "--unused")
    again(study)
    assert calls(here) == {"average": 20, "middle": 20}


def test_a_failed_summary_costs_no_fit(study, here, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("simstudy.simulating.publishing.summarize_groups", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            again(study)
    calls(here)
    assert (len(again(study).estimates), calls(here)) == (80, {})


@posix_only
@pytest.mark.slow
def test_runs_killed_at_random_moments_end_with_the_rows_of_an_unbroken_one(study, here):
    words = [study, "replications=1500", "estimators.average.pause=0.004"]
    unbroken = again(study, "replications=1500", "output=null").estimates
    calls(here)
    moments, done = random.Random(0), 0
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        process = start(*words)
        wait_for_calls(here, moments.randrange(100, 700))
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=60)[1]
        done += calls(here)["average"]
        if number == signal.SIGINT:
            assert (process.returncode, "Traceback" in errors) == (130, False)
    with pytest.warns(UserWarning, match="incomplete"):
        partial = simstudy.load("out")
    kept = partial.summary().query("estimator == 'average'")["replications"].sum()
    assert (partial.complete, 0 < kept <= done, (here / "out/estimates.parquet").exists()) == (
        False,
        True,
        False,
    )
    assert_same_rows(unbroken, again(study, *words[1:]).estimates)
    assert calls(here)["average"] == 3000 - kept


@posix_only
@pytest.mark.slow
def test_ctrl_c_in_the_middle_of_a_bundle_keeps_the_earlier_bundles(study, here):
    words = [study, "scenario.mean=range(4000)", "replications=5"]
    unbroken = again(*words, "output=null").estimates
    calls(here)
    process = start(*words)
    wait_for_calls(here, 8000)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in errors) == (130, False)
    done = calls(here)["average"]
    with pytest.warns(UserWarning, match="incomplete"):
        kept = simstudy.load("out").summary().query("estimator == 'average'")["replications"].sum()
    assert done / 2 < kept <= done < 20_000
    assert_same_rows(unbroken, again(*words).estimates)
    assert calls(here)["average"] == 20_000 - kept


@posix_only
def test_workers_end_with_a_killed_run(study, here):
    process = start(study, "replications=1000", "estimators.average.pause=0.05")
    wait_for_calls(here, 5)
    process.kill()
    process.communicate(timeout=30)  # returns once no worker holds the pipe


@posix_only
@pytest.mark.slow
def test_a_full_disk_is_a_short_error_and_the_run_resumes(here, cli):
    import resource

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    words = ["principal", "replications=600", "scenario.n=200", "output=out"]
    process = start(*words, preexec_fn=small_disk)
    errors = process.communicate(timeout=100)[1]
    assert (process.returncode, "Traceback" in errors, "the same command resumes" in errors) == (
        2,
        False,
        True,
    )
    cli("run", *words)
    assert_same_rows(
        run("principal", replications=600, parameters={"n": 200}).estimates,
        pd.read_parquet("out/estimates.parquet"),
    )


def test_a_second_run_on_a_busy_folder_is_refused(study, here):
    process = start(study, "replications=100", "estimators.average.pause=0.03")
    wait_for_calls(here, 1)
    for intruder in (
        lambda: again(study, "seed=2"),
        lambda: again(study, "shard=1/2"),
        lambda: simstudy.clean("out"),
    ):
        with pytest.raises(InputError, match="writing to"):
            intruder()
    assert (process.communicate(timeout=100) and process.returncode, len(simstudy.load("out").estimates)) == (
        0,
        400,
    )


def test_shards_in_one_folder(study, here, cli):
    expected = again(study, "output=null").estimates
    calls(here)
    assert again(study, "shard=2/3") is None
    assert "shard 1/3, 3/3" in cli("summarize", "out", status=2).stderr
    assert not (here / "out/summary.parquet").exists()
    for process in [start(study, f"shard={number}/3") for number in (1, 3)]:
        assert process.communicate(timeout=100) and process.returncode == 0
    assert_same_rows(expected, pd.read_parquet("out/estimates.parquet"))
    assert calls(here) == {"average": 40, "middle": 40}


def test_merging_folders_gives_the_tables_of_the_whole(study, cli):
    whole = again(study, "output=null")
    for number in (1, 2):
        again(study, f"shard={number}/2", f"output=part{number}")
    again(study, "shard=2/2", "seed=9", "output=other")
    with pytest.raises(InputError, match="shard 2/2"):
        simstudy.merge(["part1"], "all")
    with pytest.raises(InputError, match="differ in: scenario or seed"):
        simstudy.merge(["part1", "other"], "all")
    cli("merge", "part1", "part2", "output=all")
    pd.testing.assert_frame_equal(without_time(simstudy.load("all").summary()), without_time(whole.summary()))
    assert_same_rows(whole.estimates, simstudy.load("all").estimates)


@pytest.mark.slow
def test_rows_made_while_a_file_changed_are_not_reused(study, write, here):
    reading = "SHRINK * y.mean() + float(open('value.txt').read())"
    write("methods.py", METHODS.replace("SHRINK * y.mean()", reading))
    write("value.txt", "100")
    words = ["replications=100", "estimators.average.pause=0.01"]
    process = start(study, *words)
    wait_for_calls(here, 80)
    write("value.txt", "200")
    assert "the file value.txt changed during the run" in process.communicate(timeout=100)[1]
    write("value.txt", "100")
    assert again(study, *words).estimates["estimate"].max() < 110


@posix_only
def test_a_slow_fit_is_saved_as_it_ends_and_a_kill_leaves_nothing_behind(study, here, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    words = ["replications=1", "scenario.mean=0", "estimators=[average]", "estimators.average.pause=0.3,0.31,0.32,60"]
    process = start(study, *words, env={**os.environ, "TMPDIR": str(scratch)})
    wait_for_calls(here, 4)
    time.sleep(1)
    os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=30)
    calls(here)
    again(study, *words[:-1], "estimators.average.pause=0.3,0.31,0.32")
    assert (calls(here), list(scratch.iterdir())) == ({}, [])
    assert {path.suffix for path in (here / "out/work").iterdir()} == {".sqlite", ".lock", ".mutex", ".guard"}


def test_retry_refits_the_failed_rows_and_no_others(study, write, here):
    flaky = "log_call('average'); assert data['y'][0] < 1 or os.path.exists('up')"
    write("methods.py", METHODS.replace('log_call("average")', flaky))
    failures = again(study).summary()["failures"].sum()
    write("up", "")
    calls(here)
    assert (again(study).summary()["failures"].sum(), calls(here)) == (failures, {})
    mended = again(study, "retry=true").estimates
    assert (failures > 0, calls(here)) == (True, {"average": failures})
    assert_same_rows(mended, again(study, "output=null").estimates)
    assert_same_rows(mended, again(study).estimates)
