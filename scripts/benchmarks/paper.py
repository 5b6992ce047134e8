"""Stuart & Jo's study."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks.timing import around, process, python, ratio, show, simstudy

run = partial(simstudy, "run", "principal", "workers=2")


def paper(peers: Path) -> None:
    """1,000 replications."""
    run("replications=2")  # compiles the kernels
    ours, theirs = around(run, partial(python, peers / "joblib_paper.py", 1000, 2))
    ratio("`simstudy run principal`", ours, "joblib script", theirs, 40)
    script = "import simstudy; simstudy.run('principal', workers=2, output='out').summary()"
    ratio("The same from Python", python("-c", script), "joblib script", theirs, 40)
    if shutil.which("Rscript"):
        ratio("`simstudy run principal`", ours, "SimDesign", process("Rscript", peers / "simdesign_paper.R"))
    else:
        show("SimDesign", "not timed: Rscript is not on the PATH")


def paper_large(peers: Path) -> None:
    """10,000 replications. The peer takes about ten minutes."""
    run("replications=2")
    ours, theirs = around(partial(run, "replications=10000"), partial(python, peers / "joblib_paper.py", 10000, 2))
    ratio("`replications=10000`", ours, "joblib script", theirs, 80)
    show("Its memory", f"{ours.megabytes:.0f} MB", "500 MB", ours.megabytes < 500)


def paper_elsewhere(peers: Path) -> None:
    """Other sample sizes and more covariates, against the same script widened."""
    run("replications=2")
    for n, covariates in ((100, 1), (5000, 1), (500, 5)):
        names = ",".join(["x", *(f"x{j}" for j in range(2, covariates + 1))])
        words = [f"estimators.{name}.covariates=[{names}]" for name in ("er_joint", "pi_weighting")]
        ours = partial(run, f"scenario.n={n}", f"scenario.n_covariates={covariates}", *words)
        timings = around(ours, partial(python, "-m", "benchmarks.widened", peers, n, covariates, 1000))
        ratio(f"n = {n:,}, {covariates} covariate(s)", timings[0], "joblib script", timings[1], 40)
