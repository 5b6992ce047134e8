"""What the user's functions are given, what they may return, and what is compiled for them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import expit
from scipy import stats

import simstudy
from simstudy import InputError, estimating_equations, maximum_likelihood
from simstudy.equations import programs

RNG = np.random.default_rng(1)
DATA = {"x": RNG.normal(size=40), "y": RNG.exponential(size=40), "z": RNG.random(40) < 0.5}
X, Y, Z = DATA.values()


def mean_of(term, **settings):
    return estimating_equations(start={"m": 0.0}, **settings)(lambda p, data: term(data) - p["m"])


@pytest.fixture
def compilations(monkeypatch):
    made, compile_once = [], programs.compile_once
    monkeypatch.setattr(programs, "compile_once", lambda *given: made.append(1) or compile_once(*given))
    return made


@pytest.mark.parametrize(
    "term",
    [
        lambda x, y, xp: (y - y.mean()) ** 2,
        lambda x, y, xp: y / len(y),
        lambda x, y, xp: y / y.shape[0],
        lambda x, y, xp: xp.cumsum(y[::-1]),
        lambda x, y, xp: x * xp.sort(y),
        lambda x, y, xp: (x[:, None] <= x) @ y,
        lambda x, y, xp: x * xp.roll(y, 1),
        lambda x, y, xp: y * y[-1],
        lambda x, y, xp: xp.stack([x, y]).reshape(-1, 2)[:, 0],
        lambda x, y, xp: y - xp.median(y),
    ],
)
def test_padding_never_changes_a_function_of_other_rows(term):
    found = mean_of(lambda data: term(data["x"], data["y"], jnp))(DATA)["m"]
    values = term(X, Y, np)
    assert (found.value, found.se) == pytest.approx((values.mean(), values.std() / 40**0.5))


def test_varying_sizes_compile_once(compilations):
    estimator = mean_of(lambda data: expit(data[["x", "y"]] @ jnp.array([1.0, 0.0])) + data[["x", "y"]][:, 1])
    for n in range(20, 40):
        expected = (1 / (1 + np.exp(-X[:n])) + Y[:n]).mean()
        assert estimator({"x": X[:n], "y": Y[:n]})["m"].value == pytest.approx(expected)
    assert len(compilations) == 1


@pytest.mark.slow
def test_an_estimand_that_averages_over_the_data_equals_its_stacked_equations():
    def averages(p, data):
        effect = jnp.exp(p["m"] * data["x"])
        treated = jnp.mean(effect, where=data["z"] == 1)
        counted = effect @ data["z"] / (data["z"] == 1).sum()
        return {"all": effect.mean(), "treated": treated, "counted": counted, "spread": jnp.var(effect)}

    @estimating_equations(start={"m": 0.0, "all": 1.0, "treated": 1.0, "spread": 1.0})
    def stacked(p, data):
        effect = jnp.exp(p["m"] * data["x"])
        spread = (effect - p["all"]) ** 2 - p["spread"]
        return [data["y"] - p["m"], effect - p["all"], data["z"] * (effect - p["treated"]), spread]

    data = DATA | {"g": np.arange(40) % 7, "w": Y + 1}
    for options in ({}, {"cluster": "g", "sampling_weights": "w"}):
        found, expected = mean_of(lambda data: data["y"], estimands=averages)(data, **options), stacked(data, **options)
        for name, estimate in found.items():
            other = expected["treated" if name == "counted" else name]
            assert (estimate.value, estimate.se) == pytest.approx((other.value, other.se), rel=1e-5)


def test_a_function_may_use_jit_and_vmap_and_a_start_may_sort_its_data():
    def start(data):
        data["y"].sort()
        return {"m": data["y"][20]}

    @estimating_equations(start=start)
    @jax.jit
    def product(p, data):
        return jax.vmap(lambda row: row["x"] * row["y"] - p["m"])(data)

    expected = (X * Y).mean()
    assert product(DATA)["m"].value == pytest.approx(expected)


SHIFT = {"by": 1.0}


@pytest.mark.slow
def test_a_changed_variable_is_seen(monkeypatch):
    scale, table = 1.0, np.zeros(5000)
    estimator = mean_of(lambda data: scale * data["y"] + SHIFT["by"] + jnp.asarray(table)[data["z"].astype(int) + 2500])
    assert estimator(DATA)["m"].value == pytest.approx(Y.mean() + 1)
    monkeypatch.setitem(SHIFT, "by", 2.0)
    assert estimator(DATA)["m"].value == pytest.approx(Y.mean() + 2)
    scale = 3.0
    assert estimator(DATA)["m"].value == pytest.approx(3 * Y.mean() + 2)
    table[2501] = 1.0
    assert estimator(DATA)["m"].value == pytest.approx(3 * Y.mean() + 2 + Z.mean())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda data: np.log(data["y"]), r"test_data.py, line \d+: .*np.log(?s:.*)Use jax.numpy"),
        (lambda data: stats.norm.cdf(data["y"]), "Use jax.numpy and jax.scipy"),
        (lambda data: math.exp(data["y"].sum()), "in place of math"),
        (lambda data: data["y"] if data["z"].any() else 0, r"line \d+: (?s:.*)Use jnp.where"),
        (lambda data: data["y"][data["z"] == 1], "Rows cannot be selected"),
        (lambda data: data["y"] + jnp.ones(3), r"line \d+: (?s:.*)incompatible shapes"),
        (lambda data: data["y"][:, None] - data["x"], r"the shape \(40, 40\)"),
        (lambda data: data[["x", "y"]], r"2 equation\(s\) for 1 parameter"),
        (lambda data: data["yy"], "no column 'yy'"),
        (lambda data: data["y"] + jnp.arange(2.0)[data["z"].astype(int) + 1], "past the end"),
        (lambda data: data["y"] + jnp.arange(2.0)[2], "past the end"),
    ],
)
def test_a_mistake_gets_a_plain_message(term, message):
    with pytest.raises(InputError, match=message):
        mean_of(term)(DATA)


def test_other_mistakes():
    with pytest.raises(InputError, match="not their sum"):
        maximum_likelihood(start={"m": 0})(lambda p, data: -((data["y"] - p["m"]) ** 2).sum())(DATA)
    with pytest.raises(InputError, match="only by sums and means"):
        mean_of(lambda data: data["y"], estimands=lambda p, data: {"top": p["m"] * data["x"].max()})(DATA)
    with pytest.raises(InputError, match="Take their mean"):
        mean_of(lambda data: data["y"], estimands=lambda p, data: {"each": p["m"] * data["x"]})(DATA)
    with pytest.raises(InputError, match="strictly between 0 and inf"):
        mean_of(lambda data: data["y"], bounds={"m": (0, None)})(DATA)
    single = jnp.array([0.1])
    with pytest.raises(InputError, match="single precision"):
        mean_of(lambda data: data["y"] * single)(DATA)


@estimating_equations(start={"mean": 0.0})
def moment(p, data, power=1):
    return data["z"] * (expit(data["y"]) ** power - p["mean"])


def test_fit_reads_a_file_and_drops_only_rows_that_lack_a_used_column(tmp_path):
    frame = pd.DataFrame({"Y": Y, "z": np.where(Z, "yes", "no"), "unused": np.where(X > 0, X, np.nan), "id": "a"})
    frame.loc[:2, "Y"] = np.nan
    frame.to_csv(tmp_path / "d.csv", sep=";", decimal=",", index=False)
    expected = (1 / (1 + np.exp(-Y[3:][Z[3:]])) ** 2).mean()
    assert moment(frame, power=2)["mean"].value == pytest.approx(expected)
    assert simstudy.fit(tmp_path / "d.csv", moment, power=2).estimates["estimate"].item() == pytest.approx(expected)
    labelled = frame.assign(z=np.where(Z, "drug", "placebo"))
    assert simstudy.fit(labelled, moment, power=2, treated="drug").estimates["estimate"].item() == pytest.approx(
        expected
    )


STUDY = """
import simstudy
from jax.scipy.special import expit

def scenario(rng):
    return simstudy.Sample({{"y": rng.normal(size=rng.integers(20, 60))}}, truth={{"mean": 0.5}})

@simstudy.estimating_equations(start={{"mean": 0.0}}, estimands=lambda p: {{"twice": {factor} * p["mean"]}})
def moment(p, data, power=1):
    return expit(data["y"]) ** power - p["mean"]
"""


@pytest.mark.slow
def test_a_studys_rows_do_not_depend_on_workers_and_follow_edits(write, cli):
    write("s.yaml", "scenario: {_target_: mine.scenario}\nestimators: {m: {_target_: mine.moment}}\n")

    def run(output, workers, factor=2):
        write("mine.py", STUDY.format(factor=factor))
        cli("run", "s.yaml", "replications=40", f"workers={workers}", f"output={output}")
        return simstudy.load(output)

    one, two = run("one", 1), run("two", 2)
    pd.testing.assert_frame_equal(one.estimates, two.estimates, check_exact=True)
    seconds = two.fits["seconds"]
    pd.testing.assert_series_equal(run("two", 2).fits["seconds"], seconds)
    edited = run("two", 2, factor=3).estimates.pivot(index="replication", columns="estimand", values="estimate")
    assert edited["twice"].to_numpy() == pytest.approx(3 * edited["mean"].to_numpy())


@pytest.mark.slow
def test_weights_and_clusters_are_refused_where_they_cannot_reach_other_rows():
    data = DATA | {"g": np.arange(40) // 4}
    centred = mean_of(lambda data: (data["x"] - data["x"].mean()) ** 2)
    with pytest.raises(InputError, match="unweighted"):
        centred(data, sampling_weights="y")
    with pytest.raises(InputError, match="other clusters"):
        centred(data, cluster="g")
    for lag in (2, 4):
        lagged = mean_of(lambda data, lag=lag: data["x"] + jnp.roll(data["x"], lag))
        with pytest.raises(InputError, match="unweighted"):
            lagged(data, sampling_weights="y")
    within = mean_of(lambda data: (data["g"][:, None] == data["g"]) @ data["x"])
    totals = X.reshape(10, 4).sum(axis=1)
    assert within(data, cluster="g")["m"].se == pytest.approx(stats.sem(totals))
    counted = mean_of(lambda data: data["x"] * jnp.ones(len(data["x"])))
    assert counted(data, sampling_weights="y")["m"].value == pytest.approx(np.average(X, weights=Y))
