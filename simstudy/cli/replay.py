import click

from simstudy.cli import options


@click.command()
@click.argument("folder")
@options.words
@click.option("--pdb", is_flag=True, help="Open the debugger where a fit raises, or where Ctrl-C stops it.")
@click.option("--save", metavar="FILE.csv", help="Write the data set.")
@options.table_format
def replay(folder: str, words: tuple[str, ...], pdb: bool, save: str | None, form: str) -> None:
    """Draw one data set of a run again, and refit it in the foreground.

    \b
    simstudy replay DIR replication=17 scenario.nace=0.5 [estimators=NAME]
    """
    from simstudy.cli.study_commands import replay_from_words

    click.echo(replay_from_words(folder, words, pdb, save, form), nl=False)
