import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import skip_without_r
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The tests themselves run in parallel. One that needs several workers asks for them.
os.environ.update(LOKY_MAX_CPU_COUNT="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

SHARED = Path(__file__).parents[2] / "shared"


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("r"):
        skip_without_r(*marker.args)


def pytest_configure(config):
    """Compile the kernels once, and not in each of the parallel test processes."""
    if not hasattr(config, "workerinput"):
        script = "import simstudy; simstudy.run('principal', replications=2, progress=False)"
        subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return SHARED


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    return tmp_path


@pytest.fixture
def write(here):
    def write(name, text):
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return here / name

    return write


@pytest.fixture
def cli(here):
    """The real command, in a process of its own."""

    def cli(*words, status=0, **options):
        command = [sys.executable, "-m", "simstudy", *map(str, words)]
        environment = {**os.environ, "PYTHONIOENCODING": "utf-8"}
        done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, timeout=200, **options)
        assert done.returncode == status, done.stderr
        return done

    return cli
