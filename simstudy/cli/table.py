import click

from simstudy.cli import options


@click.command()
@click.argument("source")
@options.words
@options.table_format
def table(source: str, words: tuple[str, ...], form: str) -> None:
    """Lay measures out for a paper, with Monte Carlo SEs in brackets.

    \b
    simstudy table DIR rows=pi_deviation,nace columns=estimator,measure measures=bias,coverage

    A factor that is in neither rows nor columns gets a table for each of its values. digits= fixes
    the decimals. scenario.NAME=, estimators= and estimands= select. Other words are as for summarize.
    """
    from simstudy.cli.analysis_commands import table_command

    click.echo(table_command(source, words, form), nl=False)
