import itertools

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from helpers import run
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from scipy import stats

import simstudy
from simstudy import Estimate, InputError, Sample
from simstudy.report.figures import KINDS


def analysis(sizes, count=40, vector=False):
    rng = np.random.default_rng(0)
    factors = dict(
        zip(
            ["n", "effect", "shape", "tail_weight"],
            ([10 * 2**k for k in range(size)] for size in sizes),
            strict=False,
        )
    )
    names = [*factors, "estimator", "replication"]
    frame = pd.MultiIndex.from_product([*factors.values(), ["_first", "$econd$"], range(count)], names=names).to_frame(
        index=False
    )
    frame = frame.assign(estimate=rng.normal(1, 1, len(frame)), se=rng.uniform(0.8, 1.2, len(frame)))
    frame["seconds"] = frame["n"] * rng.uniform(0.001, 0.002, len(frame))
    if vector:
        frame = pd.concat(frame.assign(term=term, estimate=rng.normal(1, 1, len(frame))) for term in (0.5, 1, 4))
    return simstudy.from_estimates(
        frame, truth=1, by=list(factors), seconds="seconds", element="term" if vector else None
    )


def drawn_texts(figure):
    """The box of each piece of text that is really drawn."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            boxes[id(text)] = text.get_text(), text.get_window_extent(renderer).padded(-1)
        draw(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        FigureCanvasAgg(figure).draw()
    return list(boxes.values())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "sizes", [(2, 2), pytest.param((5, 5, 4, 4), marks=pytest.mark.slow)], ids=["4 cells", "400 cells"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_no_label_overlaps_another_or_leaves_the_figure(kind, sizes):
    figure = analysis(sizes, vector=kind == "curve").plot(kind, "seconds" if kind == "explain" else None)
    texts = drawn_texts(figure)
    assert len(texts) > 8
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(texts, 2) if one.overlaps(other)] == []
    assert [text for text, box in texts if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []


def test_a_sweep_draws_the_summarys_values_with_bands_and_the_target():
    before, study = dict(mpl.rcParams), analysis((3,))
    (ax,) = study.plot("sweep", "coverage").axes
    rows = study.summary().query("estimator == '$econd$'")
    assert np.array_equal(ax.lines[0].get_xydata(), rows[["n", "coverage"]])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        (rows["coverage"] + 1.96 * rows["coverage_mcse"]).max()
    )
    assert list(ax.lines[-1].get_ydata()) == [0.95, 0.95]
    assert dict(mpl.rcParams) == before


def assert_band(ax, position, x, lower, upper):
    """The lowest and highest corners at each x."""
    corners = pd.DataFrame(ax.collections[position].get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    np.testing.assert_allclose(corners.reset_index(), np.column_stack([x, lower, upper]))


def z_tests(count=200):
    """Two tests in three cells. The p-values of ``liberal`` are discrete."""
    frame = pd.MultiIndex.from_product(
        [[0, 1, 3], ["exact", "liberal"], range(count)], names=["shift", "estimator", "replication"]
    ).to_frame(index=False)
    p = stats.norm.sf(np.random.default_rng(0).normal(frame["shift"]))
    frame["p_value"] = np.where(frame["estimator"] == "exact", p, np.ceil(100 * p**2) / 100)
    return frame, simstudy.from_estimates(frame.assign(truth=frame["shift"]), by="shift")


@pytest.mark.parametrize("count", [20, 200, 5000])
def test_p_values_are_drawn_where_the_null_holds_with_a_binomial_band(count):
    frame, study = z_tests(count)
    (ax,) = study.plot("p_values").axes
    diagonal, *steps = ax.lines
    alpha = diagonal.get_xdata()
    assert np.array_equal(diagonal.get_ydata(), alpha)
    for line, (_, p) in zip(steps, frame.query("shift == 0").groupby("estimator")["p_value"], strict=True):
        np.testing.assert_allclose(line.get_xydata(), np.column_stack([alpha, stats.ecdf(p).cdf.evaluate(alpha)]))
    assert_band(ax, 0, alpha, *stats.binom.ppf([[0.025], [0.975]], count, alpha) / count)


def test_an_estimate_with_an_se_has_the_p_values_of_its_t_test():
    results = run(replications=100)
    p = 2 * stats.t.sf(abs(results.estimates["estimate"] / results.estimates["se"]), 19)
    alpha, share = results.plot("p_values").axes[0].lines[1].get_data()
    np.testing.assert_allclose(share, stats.ecdf(p).cdf.evaluate(alpha))


@pytest.mark.parametrize(
    ("options", "measures"), [({}, ["power"]), ({"null_cell": {"shift": 0}}, ["power", "adjusted_power"])]
)
def test_power_curves_are_the_summarys_with_a_line_at_alpha(options, measures):
    _, study = z_tests()
    summary = study.summary(level=0.9, **options)
    for ax, measure in zip(study.plot("power", level=0.9, **options).axes, measures, strict=True):
        for position, (_, rows) in enumerate(summary.groupby("estimator")):
            value, reach = rows[measure], 1.96 * rows[f"{measure}_mcse"]
            assert np.array_equal(ax.lines[position].get_xydata(), rows[["shift", measure]])
            assert_band(ax, position, rows["shift"], value - reach, value + reach)
        assert list(ax.lines[-1].get_ydata()) == pytest.approx([0.1, 0.1])


@pytest.mark.parametrize(
    ("labels", "places"), [([10, 0.5, 2], [10, 0.5, 2]), (["c", "a", "b"], [0, 1, 2])], ids=["numbers", "words"]
)
def test_a_curve_draws_the_mean_its_spread_the_truth_and_coverage_along_the_labels(labels, places):
    truth = pd.Series([3.0, -1.0, 0.0], labels)
    results = run(
        lambda rng: Sample(truth + rng.normal(size=3), {"f": truth}), {"half": lambda y: {"f": Estimate(y / 2, se=0.6)}}
    )
    order = np.argsort(places)
    x, true = np.sort(places), truth.to_numpy()[order]
    by_element = results.estimates.pivot(index="replication", columns="estimand", values="estimate")
    estimates = by_element[[f"f[{label}]" for label in labels]].to_numpy()[:, order]
    mean, reach = estimates.mean(axis=0), 1.96 * estimates.std(axis=0, ddof=1)
    coverage = (abs(estimates - true) <= stats.norm.ppf(0.975) * 0.6).mean(axis=0)
    error = 1.96 * np.sqrt(coverage * (1 - coverage) / len(estimates))
    top, below = results.plot("curve").axes
    for line, y in zip([*top.lines, below.lines[0]], [mean, true, coverage], strict=True):
        np.testing.assert_allclose(line.get_xydata(), np.column_stack([x, y]), atol=1e-12)
    assert_band(top, 0, x, mean - reach, mean + reach)
    assert_band(below, 0, x, coverage - error, coverage + error)
    assert list(below.lines[-1].get_ydata()) == [0.95, 0.95]
    if labels != places:
        assert [tick.get_text() for tick in below.get_xticklabels()] == labels


@pytest.mark.parametrize(
    ("kind", "options", "x", "y"),
    [("cost", {}, "seconds", "rmse"), ("sweep", {"x": "bias", "measures": "mse"}, "bias", "mse")],
)
def test_cost_draws_one_measure_against_another_with_bars_for_both(kind, options, x, y):
    study = analysis((3,))
    (ax,) = study.plot(kind, **options).axes
    for (line, _, bars), (_, rows) in zip(ax.containers, study.summary().groupby("estimator"), strict=True):
        assert np.array_equal(line.get_xydata(), rows[[x, y]])
        for axis, (name, bar) in enumerate(zip((x, y), bars, strict=True)):
            value, reach = rows[name], 1.96 * rows[f"{name}_mcse"]
            np.testing.assert_allclose(np.array(bar.get_segments())[:, :, axis].T, [value - reach, value + reach])


@pytest.mark.parametrize(
    ("kind", "columns", "options", "message"),
    [
        ("p_values", {"estimate": 1.0}, {}, "No row has a p-value"),
        ("p_values", {"reject": True}, {}, "No row has a p-value"),
        ("power", {"estimate": 1.0}, {}, "No row has a finite power. It needs an SE, limits, a p-value or a decision"),
        ("power", {"p_value": 0.5}, {"where": {"n": 1}}, "No parameter varies"),
        ("power", {"p_value": 0.5}, {"measures": "size"}, "takes no measures"),
        ("curve", {"estimate": 1.0}, {}, "needs an estimand that is a vector"),
        ("curve", {"p_value": 0.5, "term": ["a", "a", "b", "b"]}, {}, "No row has an estimate of a vector"),
        ("cost", {"estimate": 1.0}, {}, "seconds"),
    ],
)
def test_a_figure_says_what_the_results_lack(kind, columns, options, message):
    frame = pd.DataFrame({"n": [1, 2, 1, 2], "replication": [1, 1, 2, 2], **columns})
    study = simstudy.from_estimates(frame, truth=0, by="n", element="term" if "term" in columns else None)
    with pytest.raises(InputError, match=message):
        study.plot(kind, **options)


def test_pairs_are_matched_by_replication():
    frame = pd.DataFrame({"estimator": list("aaabb"), "replication": [1, 2, 3, 3, 1], "estimate": [1, 2, 3, 30, 10]})
    assert simstudy.from_estimates(frame).plot("scatter").axes[0].lines[0].get_xydata().tolist() == [
        [1, 10],
        [3, 30],
    ]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("lolipop", {}, "Did you mean 'lollipop'"),
        ("sweep", {"facets": "n"}, "Did you mean 'facet'"),
        ("zip", {"where": {"n": 7}}, "No row has n = 7"),
    ],
)
def test_a_mistake_names_its_cause(kind, options, message):
    with pytest.raises(InputError, match=message):
        analysis((2,)).plot(kind, **options)


def test_the_command_writes_each_format(cli, here):
    run(grid={"n": [5, 10]}, output="out")
    cli("plot", "out", "nested-loop")
    cli("plot", "out", "zip", "scenario.n=5", "output=z.pdf")
    cli("plot", "out", "sweep", "measures=rmse", "-o", "s.svg")
    starts = [(here / name).read_bytes()[:4] for name in ("out/nested-loop.png", "z.pdf", "s.svg")]
    assert starts == [b"\x89PNG", b"%PDF", b"<?xm"]
