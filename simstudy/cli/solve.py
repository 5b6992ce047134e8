import click

from simstudy.cli import options


@click.command()
@click.argument("study")
@options.words
@options.table_format
def solve(study: str, words: tuple[str, ...], form: str) -> None:
    """Find the parameter value at which a measure reaches a target.

    \b
    simstudy solve STUDY parameter=n between=10,200 measure=power target=0.8

    estimand= chooses among several, and whole=true or false says whether the parameter takes whole
    numbers only. Any other words are overrides, as for run.
    """
    from simstudy.cli.study_commands import solve_command

    click.echo(solve_command(study, words, form), nl=False)
