"""A tree's diagram, and the sections of its report."""

import textwrap

from simstudy import style
from simstudy.contract import FitError, Section
from simstudy.methods.regression import report
from simstudy.methods.regression.trees import Node, TreeFit
from simstudy.methods.wording import significant

_MOST_LEAVES = 60
_ROW_INCHES, _LEVEL_INCHES = 0.48, 1.6


def diagram(fit: TreeFit) -> style.Figure:
    """From left to right, so that long labels have room. Each node shows its prediction and its share of the rows."""
    nodes = dict(fit.root.numbered())
    leaves = [number for number, node in nodes.items() if not node.children]
    depth = max(nodes).bit_length() - 1
    if len(leaves) > _MOST_LEAVES:
        raise FitError(f"the diagram holds {_MOST_LEAVES} leaves, and this tree has {len(leaves)}")
    figure = style.new_figure(_LEVEL_INCHES * (depth + 1), 0.6 + _ROW_INCHES * len(leaves))
    ax = figure.subplots()
    rules = fit.nodes().set_index("node")["split"]

    def draw(number: int, node: Node) -> float:
        """Returns its height."""
        x = number.bit_length() - 1
        heights = [draw(2 * number + side, child) for side, child in enumerate(node.children)]
        y = sum(heights) / 2 if heights else leaves.index(number)
        for height in heights:
            ax.plot([x, x + 0.95, x + 0.95, x + 1], [y, y, height, height], color=style.GREY, linewidth=0.7, zorder=1)
        value = str(fit.prediction(node))[:18] if fit.levels else significant(node.value[0])
        text = f"{textwrap.fill(rules[number], 24, max_lines=2)}\n→ {value} ({node.rows / fit.root.rows:.0%})"
        box = {"boxstyle": "round,pad=0.25", "facecolor": "white" if heights else "#BBD7EA", "linewidth": 0.5}
        ax.text(x, y, text, va="center", fontsize=7, bbox=box)
        return y

    draw(1, fit.root)
    title = f"Predicted {fit.model.outcome_name}, and each node's share of the rows"
    ax.set(xlim=(-0.05, depth + 0.95), ylim=(len(leaves) - 0.4, -0.6), title=title)
    ax.set_axis_off()
    return figure


FIGURES = report.FIGURES | {"diagram": diagram}


def sections(fit: TreeFit, level: float) -> list[Section]:
    return [
        Section("The tree", lambda: [fit.plot("diagram")]),
        Section("Its nodes", lambda: [fit.nodes()]),
        *report.sections(fit, level),
    ]
