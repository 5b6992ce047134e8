import click

from simstudy.cli import options


@click.command()
@click.argument("source")
@options.words
def report(source: str, words: tuple[str, ...]) -> None:
    """Write one self-contained HTML page: DIR/report.html, or output=FILE.

    Other words are as for summarize.
    """
    from simstudy.cli.analysis_commands import report_command

    click.echo(f"Wrote {report_command(source, words)}", err=True)
