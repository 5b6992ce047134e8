import sys

import click

from simstudy.cli import options
from simstudy.startup import without_garbage_collection


@click.command()
@click.argument("file")
@click.argument("words", nargs=-1, metavar="ESTIMATOR... [KEY=VALUE]...")
@click.option("--report", metavar="FILE.html", help="Also write a page with the fits' diagnostics.")
@options.table_format
def fit(file: str, words: tuple[str, ...], report: str | None, form: str) -> None:
    """Fit estimators to real data: bundled ones, or your own as module.function.

    \b
    simstudy fit trial.csv er_joint pi_weighting outcome=y assigned=z received=s covariates=age,sex

    Each estimator takes the options that it knows. These serve all: weights, cluster, treated,
    categorical, codes, order, case, missing, sheet, encoding, sep, decimal, bootstrap, level, seed and workers.
    Exits with status 1 if only some could be fitted.
    """
    with without_garbage_collection():
        from simstudy.cli.fit_command import fit_command

    fitted = fit_command(file, words)
    click.echo(fitted.write(form), nl=False)
    if form in ("csv", "json"):
        for line in [*fitted.failures, *fitted.notes]:
            click.echo(line, err=True)
    if report:
        click.echo(f"Wrote {fitted.report(report)}", err=True)
    if fitted.failures:
        sys.exit(1)
