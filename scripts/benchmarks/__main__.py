"""Prints a Markdown table, a row as each timing ends."""

from pathlib import Path

import click

from benchmarks import (
    analysis,
    engine,
    equations,
    estimators,
    in_r,
    interfaces,
    ordinal,
    paper,
    ranges,
    regression,
    solving,
    trials,
)
from benchmarks.timing import HERE

_FUNCTIONS = (
    paper.paper,
    paper.paper_large,
    paper.paper_elsewhere,
    engine.engine,
    engine.overhead,
    engine.many_estimators,
    engine.vectors,
    engine.points,
    engine.many_points,
    engine.scale,
    in_r.r_studies,
    in_r.r_estimators,
    equations.equations,
    equations.equations_study,
    ranges.ranges,
    analysis.measures,
    analysis.report,
    trials.trials,
    ordinal.ordinal,
    ordinal.bayes,
    regression.regression,
    estimators.estimators,
    solving.solving,
    interfaces.studies,
    interfaces.start_up,
    interfaces.commands,
)
SUITES = {suite.__name__: suite for suite in _FUNCTIONS}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "--peers",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=HERE.parents[2] / "shared" / "peers",
    help="The folder of the peers' scripts.",
)
def main(suites: tuple[str, ...], peers: Path) -> None:
    """Run the given suites, or all."""
    print("| case | measured | target |\n|---|---|---|")
    for name in suites or SUITES:
        SUITES[name](peers)


main(prog_name="scripts/benchmark")
