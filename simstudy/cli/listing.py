import click

from simstudy.cli import options


@click.command("list")
@options.table_format
def listing(form: str) -> None:
    """Show the bundled studies, scenarios and estimators, with their parameters."""
    from simstudy.cli.study_commands import list_command

    click.echo(list_command(form), nl=False)
