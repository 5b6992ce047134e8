import sys
from typing import Any

import click

from simstudy.cli import options


@click.command()
@click.argument("folder")
@click.option("--unused", is_flag=True, help="Also remove valid fits that the current design does not use.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@options.table_format
def clean(folder: str, unused: bool, dry_run: bool, yes: bool, form: str) -> None:
    """Remove fits whose code has since been edited. Shows them first, and in a terminal asks."""
    from simstudy.simulating.housekeeping import clean as remove
    from simstudy.tables import write_table

    def confirm(plan: Any) -> bool:
        if plan.empty:
            click.echo("Nothing to remove.", err=True)
            return False
        click.echo(write_table(plan, form, "Would remove:" if dry_run else "To remove:"), nl=False)
        return not dry_run and (yes or not sys.stdin.isatty() or click.confirm("Remove these?", err=True))

    remove(folder, unused, confirm)
