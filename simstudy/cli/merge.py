import click

from simstudy.cli import options


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR... [output=DIR]")
@options.table_format
def merge(folders: tuple[str, ...], form: str) -> None:
    """Join shards that wrote to separate folders, in results/<study> or output=."""
    from simstudy.cli.study_commands import merge_command

    click.echo(merge_command(folders, form), nl=False)
