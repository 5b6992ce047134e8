"""A real dask scheduler and two workers on loopback, in a folder that has none of the study's files."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import assert_same_rows

import simstudy

pytestmark = pytest.mark.skipif(os.name != "posix", reason="kills process groups")

METHODS = """
    import os, time
    import numpy as np
    from simstudy import Sample

    def scenario(rng, near, far):
        return Sample(rng.normal() + sum(float(open(path).read()) for path in (near, far)), {"value": 3})

    def estimator(data, pause=0.0):
        import lazy
        time.sleep(pause)
        if data > 5.3:
            os._exit(1)
        return lazy.same(data) + np.random.normal()
"""


@pytest.fixture
def cluster(tmp_path_factory):
    folder, dask = tmp_path_factory.mktemp("cluster"), Path(sys.executable).with_name("dask")
    processes = []

    def launch(*words):
        common = [
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            "s.json",
        ]
        processes.append(
            subprocess.Popen([dask, *words, *common], cwd=folder, stderr=subprocess.DEVNULL, start_new_session=True)
        )

    try:
        launch("scheduler", "--port", "0")
        for _ in range(2):
            launch("worker", "--nthreads", "1")
        from distributed import Client

        with Client(scheduler_file=folder / "s.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads((folder / "s.json").read_text())["address"], processes[1]
    finally:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.mark.filterwarnings("ignore:These results may mix")
@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_rows_of_one_local_worker(cluster, write, here, monkeypatch):
    address, victim = cluster
    files = [
        write("own.py", METHODS),
        write("lazy.py", "def same(x): return x"),
        write("d/near.txt", "1"),
        write("far.txt", "2"),
    ]
    study = write(
        "s.yaml",
        f"scenario: {{_target_: own.scenario, near: d/near.txt, far: {files[3]}}}\nestimators: {{e: own.estimator}}",
    )
    expected = simstudy.run(study, replications=400, workers=1).estimates
    assert set(expected["status"]) == {"ok", "crashed"}
    save, saved = simstudy.store.journal.Journal.save, threading.Event()

    def save_and_sabotage(*arguments):
        if not saved.is_set():
            saved.set()
            for path in files:  # so that only what was sent can serve
                path.unlink()
            time.sleep(0.5)
            os.killpg(victim.pid, signal.SIGKILL)
        save(*arguments)

    monkeypatch.setattr("simstudy.store.journal.Journal.save", save_and_sabotage)
    words = ["backend=dask", f"backend.address={address}", "estimators.e.pause=0.01"]
    assert_same_rows(expected, simstudy.run(study, replications=400, overrides=words).estimates)
    assert victim.wait(10) == -signal.SIGKILL


@pytest.mark.r
@pytest.mark.slow
def test_r_files_and_their_data_are_sent_to_a_cluster(cluster, write, monkeypatch):
    files = [
        write(
            "code/own.R", "source('helper.R')\ndraw <- function() list(data = noise() + shift)\nsame <- function(y) y"
        ),
        write("code/helper.R", "shift <- scan('shift.txt', quiet = TRUE)\nnoise <- function() rnorm(1)"),
        write("shift.txt", "5"),
    ]
    study = write("s.yaml", "scenario: code/own.R::draw\nestimators: [code/own.R::same]\nreplications: 50")
    expected = simstudy.run(study, workers=1).estimates
    pack = simstudy.engine.shipping.pack

    def pack_and_delete(study):
        packed = pack(study)
        for path in files:  # so that only what was sent can serve
            path.unlink()
        return packed

    monkeypatch.setattr("simstudy.engine.shipping.pack", pack_and_delete)
    words = ["backend=dask", f"backend.address={cluster[0]}"]
    assert_same_rows(expected, simstudy.run(study, overrides=words).estimates)


@pytest.mark.slow
def test_an_open_client_may_start_with_no_worker_and_those_that_join_are_used(write, here):
    from distributed import Client, LocalCluster

    source = """
        import os, time
        from simstudy import Sample

        def scenario(rng):
            return Sample(rng.normal(), {"value": 0})

        def estimator(data):
            open(f"{os.getpid()}.calls", "a").write(".")
            time.sleep(0.25)
            return data
    """
    write("own.py", source)
    study = write("s.yaml", "scenario: own.scenario\nestimators: {e: own.estimator}\naudit: false\nreplications: 60")
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None, "protocol": "inproc"}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:

        def grow():
            cluster.scale(1)
            deadline = time.monotonic() + 60
            while sum(path.stat().st_size for path in here.glob("*.calls")) < 4 and time.monotonic() < deadline:
                time.sleep(0.05)
            cluster.scale(4)

        threading.Timer(1, grow).start()
        assert len(simstudy.run(study, backend=client).estimates) == 60
        assert client.submit(abs, -1).result() == 1  # still open
    fits = [path.stat().st_size for path in here.glob("*.calls")]
    assert (len(fits), sum(fits), max(fits) < 36) == (4, 60, True)
