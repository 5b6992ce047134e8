import sys

import click

from simstudy.cli import options


@click.command()
@click.argument("study")
@options.words
@options.table_format
def check(study: str, words: tuple[str, ...], form: str) -> None:
    """Try a few replications of each cell, and project time and disk.

    Takes the overrides of run, and writes nothing. Exits with status 1 if it finds a problem.
    """
    from simstudy.cli.study_commands import check_command

    text, passed = check_command(study, words, form)
    click.echo(text, nl=False)
    if not passed:
        sys.exit(1)
