"""The command line: words in, text out. Each command's file loads its work only when it is called."""

import io
import sys
import warnings
from typing import Any

import click

from simstudy import __version__
from simstudy.cli import check, clean, fit, listing, merge, new, plot, replay, report, run, solve, summarize, table
from simstudy.startup import tune_own_process


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def simstudy() -> None:
    """Monte Carlo simulation studies: how does an estimator behave when its assumptions fail?"""


for module in (check, clean, fit, listing, merge, new, plot, replay, report, run, solve, summarize, table):
    simstudy.add_command(getattr(module, module.__name__.rpartition(".")[2]))


def main() -> None:
    """A mistake gets a short message and exit status 2. Only the user's own code gets a traceback."""
    tune_own_process()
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


def _one_line(message: Warning | str, *where: Any, **more: Any) -> str:
    return f"Warning: {message}\n"
