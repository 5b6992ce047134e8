"""Studies with R functions keep every promise that Python's do."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import assert_same_rows, normal_mean, rscript, run, t_interval

import simstudy
from simstudy import InputError, from_r

pytestmark = pytest.mark.r

STUDY = """
generate <- function(n = 20, mean = 0, sd = 1 / 2, spread = sd * 2) {
  list(data = data.frame(y = rnorm(n, mean, spread)), truth = c(mean = mean))
}
t_interval <- function(data) {
  list(mean = list(estimate = mean(data$y), se = sd(data$y) / sqrt(nrow(data)), df = nrow(data) - 1))
}
noisy <- function(data, na.rm = FALSE) runif(1) + na.rm
"""


@pytest.fixture
def r(write):
    def load(text="", file="study.R"):
        path = write(file, STUDY + text)
        return lambda name: from_r(path, name)

    return load


def rows(results, estimator):
    return results.estimates.query("estimator == @estimator").reset_index(drop=True)


def r_processes(folder):
    found = psutil.process_iter(["cmdline", "cwd", "status"])
    return [p for p in found if p.info["cwd"] == str(folder) and "bridge.R" in " ".join(p.info["cmdline"] or ())]


@pytest.mark.slow
def test_all_estimators_see_the_same_data_in_any_mix_of_languages(r, here):
    here_r, other = r(), r(file="other.R")
    for scenario in (here_r("generate"), normal_mean):
        results = run(
            scenario, {"r": here_r("t_interval"), "python": t_interval, "other": other("t_interval")}, audit=None
        )
        for name in ("python", "other"):
            columns = ["truth", "estimate", "se", "df"]
            pd.testing.assert_frame_equal(rows(results, name)[columns], rows(results, "r")[columns], rtol=1e-12)
    assert results.manifest.versions["R"].startswith("4.") or results.manifest.versions["R"] > "4"
    assert r_processes(here) == []


@pytest.mark.slow
def test_rows_are_the_same_for_any_workers_shards_and_resuming(r, here):
    f = r()
    settings = {"scenario": f("generate"), "estimators": [f("t_interval"), f("noisy")], "grid": {"mean": [0, 1]}}
    whole = run(**settings, replications=700).estimates
    run(**settings, replications=50, output="out")
    run(**settings, replications=700, output="out", shard="2/2")
    assert_same_rows(run(**settings, replications=700, output="out", shard="1/2", workers=2).estimates, whole)
    assert whole["estimate"].is_unique
    assert abs(whole.query("estimator == 'noisy'")["estimate"].mean() - 0.5) < 3.5 * (1 / 12 / 1400) ** 0.5


def test_a_stream_has_far_more_than_32_bits_of_seed(r):
    f = r("state <- function(data) setNames(as.list(.Random.seed[-1]), letters[1:6])")
    words = run(f("generate"), [f("state")], replications=200, audit=False).estimates.pivot(
        index="replication", columns="estimand", values="estimate"
    )
    assert words.stack().is_unique
    assert (words.max() > 2**30).all()
    assert np.abs(words.corr() - np.eye(6)).max(axis=None) < 0.3


@pytest.mark.slow
def test_arguments_are_parameters_and_options(r, write, cli):
    r("oracle <- function(data, truth, cell, level, ...) truth[['mean']] + cell$n + level + sum(...)")
    write("s.yaml", "scenario: study.R::generate\nestimators: [study.R::noisy, study.R::oracle]\nreplications: 3")
    cli("run", "s.yaml", "scenario.n=4,5", "estimators.noisy.na.rm=no,yes", "estimators.oracle.more=100", "output=out")
    summary = simstudy.load("out").summary()
    assert summary.loc[0, ["n", "mean", "sd", "spread"]].tolist() == [4, 0, 0.5, "sd * 2"]
    assert np.diff(summary["mean_estimate"][:2]) == pytest.approx(1)
    assert summary["mean_estimate"][2] == pytest.approx(104.95)
    assert "already done" in cli("run", "out/study.yaml", "output=out").stderr
    assert "Did you mean 'estimators.noisy.na.rm'" in cli("run", "s.yaml", "estimators.noisy.narm=1", status=2).stderr


@pytest.mark.slow
def test_prepare_may_be_in_either_language_and_hold_any_r_object(r):
    f = r("""
        design <- function(n = 5) list(x = rnorm(n), scale = function(x) 2 * x)
        fixed <- function(prepared) list(data = list(y = prepared$scale(prepared$x) + rnorm(1)), truth = c(mean = 0))
        plain <- function(prepared) list(data = data.frame(y = prepared + rnorm(1)), truth = c(mean = 0))
    """)

    def in_python(rng, prepared):
        return simstudy.Sample({"y": 2 * prepared["x"] + rng.normal()}, {"mean": 0})

    ses = [run(scenario, [t_interval], prepare=f("design")).estimates["se"] for scenario in (f("fixed"), in_python)]
    assert np.ptp(ses) < 1e-12
    assert run(f("plain"), [t_interval], prepare=lambda rng: np.array([0.0, 2.0])).estimates[
        "se"
    ].tolist() == pytest.approx([1] * 30)


RESULTS = """
beta <- c(a = 1, b = 0, c = 0)
sparse <- function() list(data = beta + rnorm(3), truth = list(beta = beta, m = diag(2)))
full <- function(z) list(
  beta = list(estimate = rev(z), se = 1, reject = abs(z) > 1), m = diag(2) + z[[1]] - 1,
  extras = list(k = sum(abs(z) > 1), sign = if (z[[2]] > 0) "+" else "-")
)
selected <- function(z) list(beta = list(estimate = z[abs(z) > 1], se = 1, reject = TRUE))
tidy <- function(z) data.frame(term = names(z), estimate = z, std.error = 1, p.value = 2 * pnorm(-abs(z)))
named <- function(z) z
"""


def test_an_r_estimator_returns_vectors_extras_and_tidy_frames(r):
    f = r(RESULTS)
    results = run(f("sparse"), [f(name) for name in ("full", "selected", "tidy", "named")], replications=60)
    summary = results.summary().set_index(["estimator", "estimand"])
    z = simstudy.replay(results, 9).data
    assert results.failures.empty
    for name in ("full", "tidy", "named"):
        assert rows(results, name).query("replication == 9")["estimate"].tolist()[:3] == z.tolist()
    assert summary.loc[("full", "beta"), "fdr"] == summary.loc[("selected", "beta"), "fdr"] > 0
    assert summary.loc[("full", "m[1,2]"), "bias"] == pytest.approx(summary.loc[("full", "beta[a]"), "bias"])
    assert results.fits.loc[8, ["k", "sign"]].tolist() == [(z.abs() > 1).sum(), "+" if z["b"] > 0 else "-"]


def test_an_htest_is_a_result_at_the_studys_level(r):
    f = r("""
        test <- function(data, level) t.test(data$y, conf.level = level)
        fixed <- function(data) t.test(data$y)
        two <- function(data) t.test(data$y + 5, data$y, conf.level = 0.9)
        ranks <- function(data) list(mean = wilcox.test(data$y), extras = c(first = data$y[[1]]))
    """)
    summary = run(f("generate"), [f(name) for name in ("t_interval", "test", "two", "ranks")], level=0.9).summary()
    for name in ("bias", "model_se", "interval_width", "size"):
        assert summary[name][1] == pytest.approx(summary[name][0])
    assert summary["mean_estimate"][2] == pytest.approx(5)
    assert summary["decision"][3] == "p_value"
    with pytest.raises(InputError, match=r"pass conf\.level = level"):
        run(f("generate"), [f("fixed")], level=0.9)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("lm(y ~ 1, data)", "but the result is lm"),
        ("list(estimate = 1, sd = 2)", "has no field 'sd'"),
        ("list(mean = list(est = 1))", "needs estimate, p_value or reject, and has est"),
        ("list(mean = 'a')", "'mean' must be numbers"),
        ("NULL", "but the result is NULL"),
    ],
)
def test_what_cannot_be_read_is_explained(r, code, message):
    f = r(f"wrong <- function(data) {code}")
    with pytest.raises(InputError, match=message):
        run(f("generate"), [f("wrong")], replications=3)


def test_errors_warnings_and_printing_each_belong_to_their_row(r):
    f = r("""
        helper <- function(y) stop("too large: ü")
        troubled <- function(data) {
          print(data); cat("\\001\\n"); message("hello"); sink(tempfile()); on.exit(sink())
          y <- data$y
          if (y[1] > 1) helper(y)
          if (y[1] > 0.5) quit("no")
          if (y[1] > 0) stop(errorCondition("slow", class = "not_converged"))
          if (y[1] > -0.5) as.integer("a")
          if (y[1] < -1) NA else y[1]
        }
        first <- function(data) data$y[1]
    """)
    results = run(f("generate"), [f("troubled"), f("first")], replications=60)
    y, own = rows(results, "first")["estimate"], rows(results, "troubled")
    expected = pd.cut(y, [-9, -1, 0, 0.5, 1, 9], labels=["non_finite", "ok", "not_converged", "crashed", "error"])
    assert own["status"].tolist() == expected.tolist()
    assert (own["message"] == "NAs introduced by coercion").tolist() == y.between(-0.5, 0).tolist()
    failure = results.failures.set_index("status").loc["error"]
    assert failure["message"] == "too large: ü"
    assert "helper(y) at study.R#" in failure["traceback"]
    assert "withCallingHandlers" not in failure["traceback"]


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("base::quit('no', 3)", "crashed", "R died: it quit with status 3"),
        pytest.param(
            "tools::pskill(Sys.getpid(), 11); Sys.sleep(5)",
            "crashed",
            "R died: caught segfault",
            marks=pytest.mark.slow,
        ),
        pytest.param("repeat NULL", "timeout", "the fit took more than 1 s", marks=pytest.mark.slow),
    ],
)
def test_a_crash_or_a_hang_is_a_row_and_costs_no_other(r, here, code, status, message):
    f = r(f"fatal <- function(data, worst) if (data$y[1] == worst) {{ {code} }} else data$y[1]")
    first = run(f("generate"), {"first": lambda data: data["y"][0]}, replications=6).estimates["estimate"]
    estimators = {"fatal": {"_target_": f("fatal"), "worst": first[3]}, "t": f("t_interval")}
    results = run(f("generate"), estimators, replications=6, timeout=1)
    assert results.estimates["status"].tolist() == ["ok"] * 3 + [status] + ["ok"] * 8
    assert results.failures["message"].tolist() == [message]
    assert rows(results, "fatal")["estimate"].fillna(first[3]).tolist() == first.tolist()
    assert r_processes(here) == []


@pytest.mark.skipif(sys.platform != "linux", reason="it sends signals")
@pytest.mark.parametrize("victims", ["the command", pytest.param("every Python process", marks=pytest.mark.slow)])
def test_no_r_process_outlives_a_killed_run(r, write, here, victims):
    r("hangs <- function(data) { file.create('hanging'); repeat NULL }")
    write("s.yaml", "scenario: study.R::generate\nestimators: [study.R::hangs]")
    process = subprocess.Popen([sys.executable, "-m", "simstudy", "run", "s.yaml"])
    deadline = time.monotonic() + 100
    while not (here / "hanging").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert r_processes(here)
    family = [p.pid for p in psutil.Process(process.pid).children(recursive=True) if "python" in p.name()]
    for pid in [process.pid, *(family if victims != "the command" else ())]:
        os.kill(pid, signal.SIGKILL)
    process.wait()
    deadline = time.monotonic() + 20
    while r_processes(here) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert r_processes(here) == []


def test_a_fixed_seed_in_a_scenario_is_caught_and_a_rare_event_is_not(r):
    f = r("""
        seeded <- function() { set.seed(1); generate() }
        rare <- function() list(data = data.frame(y = c(0, 1) + (runif(1) < 1e-9)), truth = c(mean = 0))
    """)
    with pytest.raises(InputError, match="same data in every replication"):
        run(f("seeded"), [f("t_interval")], audit=None)
    assert run(f("rare"), [f("t_interval")], audit=None).caveats == []


def test_state_that_an_r_function_keeps_is_caught(r):
    f = r("calls <- 0\ncounting <- function(data) { calls <<- calls + 1; mean(data$y) + sqrt(calls) }")
    with pytest.raises(InputError, match="when it is fitted alone"):
        run(f("generate"), [f("counting")], audit=True)


@pytest.mark.slow
def test_an_edit_recomputes_that_estimator_and_no_other(write, here, capfd, monkeypatch):
    files = {
        "code/main.R": STUDY
        + """
source("helpers.R")
SHRINK <- 1
table <- read.csv("top.csv")
shrunk <- function(data) SHRINK * centre(data$y) # a comment
by_name <- function(data) do.call(paste0("fit_", "one"), list(data$y))
by_class <- function(data) summary(structure(data$y, class = "mine"))
from_table <- function(data) data$y[1] + table$a
from_file <- function(data) data$y[1] + scan(file.path(".", sprintf("shift%d.txt", 1)), quiet = TRUE)
from_variable <- function(data) data$y[1] + as.numeric(Sys.getenv("SHIFT"))
own_variable <- function(data) { shrunk <- data$y[2]; shrunk }
""",
        "code/helpers.R": """
            centre <- function(y) mean(y)
            fit_one <- function(y) y[1]
            summary.mine <- function(object) object[[3]]
        """,
        "top.csv": "a\n1\n",
        "shift1.txt": "1\n",
    }
    for name, text in files.items():
        write(name, text)
    monkeypatch.setenv("SHIFT", "1")
    time.sleep(0.05)
    names = ["shrunk", "by_name", "by_class", "from_table", "from_file", "from_variable", "own_variable"]

    def again():
        estimators = [from_r("code/main.R", name) for name in names]
        results = run(from_r("code/main.R", "generate"), estimators, replications=3, output="out")
        return {origin.key for origin in results.manifest.origins}, results.summary()["mean_estimate"]

    origins, means = again()
    edits = [
        ("code/main.R", "# a comment", "\n# another\nunused <- function() 1", None),
        ("code/main.R", "SHRINK <- 1", "SHRINK <- 2", "shrunk"),
        ("code/helpers.R", "mean(y)", "median(y)", "shrunk"),
        ("code/helpers.R", "y[1]", "y[4]", "by_name"),
        ("code/helpers.R", "[[3]]", "[[5]]", "by_class"),
        ("top.csv", "1", "2", "from_table"),
        ("shift1.txt", "1", "2", "from_file"),
        (None, None, None, "from_variable"),
    ]
    for file, old, new, changed in edits:
        if file:
            write(file, (here / file).read_text().replace(old, new))
        else:
            monkeypatch.setenv("SHIFT", "2")
        time.sleep(0.05)
        now, now_means = again()
        assert [name for name, a, b in zip(names, means, now_means, strict=True) if a != b] == [changed] * bool(changed)
        assert len(now - origins) == bool(changed)
        origins, means = now, now_means


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("f <- function(data) {\n 1 +* 2 }", "f", r"study.R:\d+:\d+: unexpected '\*'"),
        ("", "t_intervl", "study.R has no function 't_intervl'. Did you mean 't_interval'"),
        ("library(nonesuch)", "noisy", r"study.R, line \d+: there is no package called .nonesuch."),
        ("f <- function(data) nonesuch::fit(data)", "f", "f needs the R package 'nonesuch'"),
        ("f <- function() 1", "f", "must take the data as its first argument"),
    ],
)
def test_a_mistake_is_a_short_message_before_any_work(r, here, text, name, message):
    with pytest.raises(InputError, match=message):
        run(normal_mean, [r(text)(name)], output="out")
    assert not (here / "out").exists()
    assert r_processes(here) == []


def test_a_missing_r_is_named_and_a_study_without_r_never_looks_for_it(r, monkeypatch):
    monkeypatch.setenv("SIMSTUDY_RSCRIPT", "nonesuch")
    assert run().complete
    with pytest.raises(InputError, match="SIMSTUDY_RSCRIPT names nonesuch"):
        run(normal_mean, [r()("noisy")])


@pytest.mark.slow
def test_a_new_study_in_r_works_with_every_command(cli, write, here):
    cli("new", "trim", "--r")
    assert "0 problems" in cli("check", "trim", "scenario.n=20").stdout
    cli("run", "trim", "replications=20", "scenario.n=20", "scenario.tail_df=3", "output=out")
    replayed = cli("replay", "out", "replication=4", "--save", "data.rds")
    assert "differs" not in replayed.stderr
    script = "cat(format(mean(readRDS('data.rds')$y), digits = 15))"
    mean = subprocess.run([rscript(), "-e", script], capture_output=True, text=True, check=True).stdout
    assert float(mean) == pytest.approx(simstudy.load("out").estimates["estimate"][3])
    write("real.csv", "y\n1\n2\n3\n4\n100\n")
    assert (
        "trimmed_mean  centre       3.000"
        in cli("fit", "real.csv", "trim/my_methods.R::trimmed_mean", "trim=0.2").stdout
    )


@pytest.mark.slow
def test_python_data_is_saved_for_r_and_a_python_function_may_call_an_r_one(r, here):
    f = r("saved <- function(data) as.numeric(identical(data, readRDS('data.rds')))")
    noisy = f("noisy")
    results = run(normal_mean, {"wrapped": lambda data: 2 * noisy(data)}, audit=None)
    assert results.estimates["estimate"].is_unique
    replayed = simstudy.replay(results, 2, save="data.rds")
    assert replayed.differences == []
    assert simstudy.fit(replayed.data, f("saved")).estimates["estimate"].item() == 1


@pytest.mark.slow
def test_solve_and_the_bootstrap_use_r(r, here):
    f = r()
    found = simstudy.solve(
        f("generate"),
        [f("t_interval")],
        parameter="n",
        between=[10, 60],
        measure="model_se",
        target=0.2,
        replications=100,
        progress=False,
    )
    assert found["value"].item() == pytest.approx(25, abs=2)
    data = {"y": np.random.default_rng(1).normal(size=80)}
    own, resampled = (simstudy.fit(data, f("t_interval"), bootstrap=count).estimates["se"].item() for count in (0, 400))
    assert own != resampled == pytest.approx(own, rel=0.15)
    assert r_processes(here) == []
