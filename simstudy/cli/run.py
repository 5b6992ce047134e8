import sys

import click

from simstudy.cli import options
from simstudy.startup import without_garbage_collection


@click.command()
@click.argument("study")
@options.words
@options.table_format
@click.option("-m", "--multirun", is_flag=True, expose_value=False, help="Accepted; sweeps need no flag.")
def run(study: str, words: tuple[str, ...], form: str) -> None:
    """Run a bundled study or a study file, or resume it.

    \b
    simstudy run principal replications=5000 workers=2 output=DIR
    simstudy run my_study.yaml scenario.n=200,500 estimators=[er_joint]

    Exits with status 1 if a published figure that the study names disagrees.
    """
    with without_garbage_collection():
        from simstudy.cli.study_commands import run_command

    text, agrees = run_command(study, words, form)
    click.echo(text, nl=False)
    if not agrees:
        sys.exit(1)
