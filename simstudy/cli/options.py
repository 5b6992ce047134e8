"""Arguments that several commands share."""

import click

table_format = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "csv", "json", "markdown", "latex"], case_sensitive=False),
    default="text",
    help="How to print the table.",
)
words = click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
