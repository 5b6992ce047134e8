import shlex

import click


@click.command()
@click.argument("name")
def new(name: str) -> None:
    """Write a small study to the folder NAME, ready to run and to edit."""
    from simstudy.simulating.bundled import new_study

    study = new_study(name)
    click.echo(f"Wrote {study} and {study.with_name('my_methods.py')}. Run it with:")
    click.echo(f"simstudy run {shlex.quote(str(study))}")
