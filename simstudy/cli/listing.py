import click

from simstudy.cli import options


@click.command("list")
@click.argument("name", required=False)
@options.table_format
def listing(name: str | None, form: str) -> None:
    """Show the studies, scenarios and estimators of the installed packs.

    With NAME, show that entry's help, and its options with their defaults.
    """
    from simstudy.cli.study_commands import list_command

    click.echo(list_command(form, name), nl=False)
