import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import simstudy
from simstudy import InputError

LABELS = {
    "n_obs": "Size $n$",
    "shape_of": "Errors",
    "shape_of.sym": "Even <b>",
    "est_a": "_Mean & 5%",
    "estimator": {"est_b": "Median"},
}
REAL_NAMES = ("n_obs", "shape_of", "sym", "est_a", "est_b")
STUDY = """
scenario: {_target_: mine.draw}
estimators: {est_a: {_target_: mine.mean}, est_b: {_target_: mine.mean, shift: 1}}
grid: {n_obs: [5, 10], heavy: [false, true]}
replications: 10
workers: 1
labels:
  n_obs: Size $n$
  heavy: {true: Heavy, false: Light}
  est_a: Mean
  est_b: Shifted
"""
MODULE = """
import simstudy
def draw(rng, n_obs=5, heavy=False):
    return simstudy.Sample(rng.normal(size=n_obs), truth={"mu": 0.0})
def mean(y, shift=0):
    return simstudy.Estimate(y.mean() + shift, se=1.0)
def above(r):
    return r.share(r.error > 0)
"""


@pytest.fixture(scope="module")
def frame():
    levels = {"n_obs": [10, 20], "shape_of": ["sym", "skew"], "estimator": ["est_a", "est_b"], "replication": range(40)}
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    shift = 20 / frame["n_obs"] * (frame["shape_of"] == "sym")
    return frame.assign(estimate=np.random.default_rng(0).normal(size=len(frame)) + shift, se=1.0, truth=0)


@pytest.fixture(scope="module")
def analysis(frame):
    return simstudy.from_estimates(frame, by=["n_obs", "shape_of"])


def test_a_table_prints_labels_as_text_and_selects_by_real_names(analysis):
    tables = analysis.table("bias", where={"shape_of": ["sym", "skew"]}, reference="est_a", labels=LABELS)
    for form in ("text", "csv", "markdown", "latex"):
        assert not any(name in tables.write(form).replace("\\", "") for name in REAL_NAMES)
    assert all(text in tables.write("latex") for text in (r"Size \$n\$", r"\_Mean \& 5\%"))
    assert "Even &lt;b&gt;" in tables._repr_html_()
    assert "est_a" in analysis.table("bias").write()


SLOW_KINDS = (
    "lollipop",
    "nested_loop",
    "heat_map",
    "best_map",
    "explain",
    "zip",
    "scatter",
    "distribution",
    "p_values",
)


@pytest.mark.parametrize("kind", ["sweep", *(pytest.param(kind, marks=pytest.mark.slow) for kind in SLOW_KINDS)])
def test_a_figure_shows_no_name_that_has_a_label(analysis, kind):
    texts = " ".join(text.get_text() for text in analysis.plot(kind, labels=LABELS).findobj(Text))
    assert "Size $n$" in texts
    assert not any(name in texts for name in REAL_NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r.html", "r.md"])
def test_the_report_shows_no_name_that_has_a_label(analysis, tmp_path, name):
    page = analysis.report(tmp_path / name, labels=LABELS).read_text()
    words = " ".join(word for word in page.split() if len(word) < 500)  # less the pictures
    assert "Even &lt;b&gt;" in words
    assert not any(name in words for name in REAL_NAMES)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"n_ob": "Size"}, "Did you mean 'n_obs'"),
        ({"n_obs": {15: "Few"}}, "n_obs is never 15"),
        ({"est_a": "est_b"}, "both est_a and est_b"),
        ({"n_obs": ["a"]}, "must be some text"),
        ("Size", "must map names to text"),
    ],
)
def test_bad_labels_are_refused(analysis, labels, message):
    with pytest.raises(InputError, match=message):
        analysis.table(labels=labels)


@pytest.mark.slow
def test_commands_and_methods_spell_options_alike(analysis, frame, cli, write):
    write("e.csv", frame.to_csv(index=False))
    source = ["e.csv", "by=n_obs,shape_of"]
    wanted = analysis.summary("bias", where={"n_obs": 10, "estimator": "est_b"})
    for selection in ("where={n_obs: 10}", "scenario.n_obs=range(10,20,10)"):
        printed = cli("summarize", *source, "measure=bias", selection, "estimators=est_b", "--format", "csv").stdout
        assert pd.read_csv(io.StringIO(printed))["bias"].tolist() == pytest.approx(wanted["bias"].tolist())
    for command in ("summarize", "table", "explain"):
        printed = cli(command, *source, "labels={est_a:Mean, shape_of: {sym: Even}}", "labels.n_obs=Size, n").stdout
        assert all(text in printed for text in ("Mean", "Size, n"))
        assert not any(name in printed for name in ("est_a", "n_obs", "sym"))


@pytest.mark.slow
def test_a_study_remembers_its_labels_and_new_ones_cost_no_fit(cli, write):
    write("mine.py", MODULE)
    write("s.yaml", STUDY)
    printed = cli("run", "s.yaml", "output=out", "measures=bias,mine.above").stdout
    assert printed.split("\n")[0].split()[-2:] == ["bias", "above"]
    assert all(text in printed for text in ("Size $n$", "Heavy", "Shifted"))
    again = cli("run", "s.yaml", "output=out", "labels.est_a=Average")
    assert "already done" in again.stderr
    results = simstudy.load("out")
    assert all(text in results.table().write() for text in ("Average", "Shifted", "Light"))
    assert set(results.summary()["estimator"]) == {"est_a", "est_b"}
    assert "Average" in cli("run", "out/study.yaml", "output=copy", "estimators=est_a").stdout
    with pytest.raises(InputError, match="Did you mean 'heavy'"):
        simstudy.run("s.yaml", labels={"heavvy": "Tails"})


def test_a_summary_selects_before_it_averages(analysis):
    wanted = analysis.summary("bias", where={"n_obs": 10, "estimator": "est_b"})
    assert wanted[["n_obs", "estimator"]].to_numpy().tolist() == [[10, "est_b"]] * 2
    other = simstudy.summarize(analysis, measure="bias", where={"n_obs": 10}, estimators="est_b")
    pd.testing.assert_frame_equal(other, wanted)
    averaged = analysis.summary("bias", where={"n_obs": 10}, average_over=["n_obs", "shape_of"])
    assert averaged["bias"][1] == pytest.approx(wanted["bias"].mean())
