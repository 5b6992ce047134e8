"""The command line: words in, text out."""

import io
import os
import sys
import warnings

import click

from simstudy.cli.commands import simstudy
from simstudy.startup import tune_own_process


def main() -> None:
    """A mistake gets a short message and exit status 2. Only the user's own code gets a traceback."""
    tune_own_process()
    # Arrow's own allocator has the system clear tens of megabytes for each thread that writes a table.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a redirected table would be in the ANSI code page
        sys.stdout.reconfigure(encoding="utf-8")
    warnings.formatwarning = _one_line
    try:
        simstudy(prog_name="simstudy", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except click.Abort:
        _fail("Interrupted. Finished work is kept, and the same command resumes.", 130)
    except ValueError as error:
        from simstudy.contract import InputError

        if not isinstance(error, InputError):
            raise
        _fail(f"Error: {error}", 2)


def _fail(message: str, status: int) -> None:
    click.echo(message, err=True)
    sys.exit(status)


def _one_line(message: Warning | str, *where: object, **more: object) -> str:
    return f"Warning: {message}\n"
