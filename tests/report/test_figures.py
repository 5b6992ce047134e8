import itertools

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from helpers import run
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import simstudy
from simstudy import InputError
from simstudy.report.figures import KINDS


def analysis(sizes, count=40):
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
    return simstudy.from_estimates(frame, truth=1, by=list(factors))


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
    figure = analysis(sizes).plot(kind)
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
