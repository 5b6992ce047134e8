import click

from simstudy.cli import options


@click.command()
@click.argument("source")
@click.argument("kind")
@options.words
@click.option("-o", "--output", metavar="FILE", help="The same as output=FILE.")
def plot(source: str, kind: str, words: tuple[str, ...], output: str | None) -> None:
    """Write a figure as PNG, PDF or SVG.

    \b
    simstudy plot DIR sweep measures=bias,coverage x=nace facet=pi_deviation output=figure.pdf

    \b
    KIND: sweep, lollipop, nested_loop, heat_map, best_map (of measures)
          zip, scatter, bland_altman, distribution, se_scatter (of estimates)

    scenario.NAME=, estimators= and estimands= select. Other words are as for summarize.
    """
    from simstudy.cli.analysis_commands import plot_command

    click.echo(f"Wrote {plot_command(source, kind, [*words, *([f'output={output}'] if output else [])])}", err=True)
