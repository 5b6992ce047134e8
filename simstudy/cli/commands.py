"""Each command's arguments and help.

A command imports its work only when it is called, so that ``--help`` loads neither NumPy nor pandas.
"""

import shlex
import sys
from typing import TYPE_CHECKING

import click

from simstudy import __version__
from simstudy.startup import without_garbage_collection

if TYPE_CHECKING:
    import pandas as pd

_format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "csv", "json", "markdown", "latex"], case_sensitive=False),
    default="text",
    help="How to print the table.",
)
_words_argument = click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def simstudy() -> None:
    """Monte Carlo simulation studies: how does an estimator behave when its assumptions fail?"""


@simstudy.command()
@click.argument("name")
@click.option("--r", "in_r", is_flag=True, help="Write its functions in R.")
def new(name: str, in_r: bool) -> None:
    """Write a small study to the folder NAME, ready to run and to edit."""
    from simstudy.simulating.bundled import new_study

    study = new_study(name, in_r)
    click.echo(f"Wrote {study} and {study.with_name('my_methods.R' if in_r else 'my_methods.py')}. Run it with:")
    click.echo(f"simstudy run {shlex.quote(str(study))}")


@simstudy.command("list")
@click.argument("name", required=False)
@_format_option
def listing(name: str | None, form: str) -> None:
    """Show the studies, scenarios and estimators of the installed packs.

    With NAME, show that entry's help, and its options with their defaults.
    """
    from simstudy.cli.study_commands import list_command

    click.echo(list_command(form, name), nl=False)


@simstudy.command()
@click.argument("study")
@_words_argument
@_format_option
def check(study: str, words: tuple[str, ...], form: str) -> None:
    """Try a few replications of each cell, and project time and disk.

    Takes the overrides of run, and writes nothing. Exits with status 1 if it finds a problem.
    """
    from simstudy.cli.study_commands import check_command

    text, passed = check_command(study, words, form)
    click.echo(text, nl=False)
    if not passed:
        sys.exit(1)


@simstudy.command()
@click.argument("study")
@_words_argument
@_format_option
@click.option("-m", "--multirun", is_flag=True, expose_value=False, help="Accepted; sweeps need no flag.")
def run(study: str, words: tuple[str, ...], form: str) -> None:
    """Run a bundled study or a study file, or resume it.

    \b
    simstudy run principal replications=5000 workers=2 output=DIR
    simstudy run my_study.yaml scenario.n=200,500 estimators=[er_joint]

    Exits with status 1 if a published figure that the study names disagrees.
    """
    with without_garbage_collection():
        from simstudy.cli.study_commands import run_command

    text, agrees = run_command(study, words, form)
    click.echo(text, nl=False)
    if not agrees:
        sys.exit(1)


@simstudy.command()
@click.argument("study")
@_words_argument
@_format_option
def solve(study: str, words: tuple[str, ...], form: str) -> None:
    """Find the parameter value at which a measure reaches a target.

    \b
    simstudy solve STUDY parameter=n between=10,200 measure=power target=0.8

    parameter=estimators.NAME.OPTION solves for an estimator's option. estimand= chooses among several,
    and whole=true or false says whether the parameter takes whole numbers only. output= stores the
    fits, so that the same command resumes. Any other words are overrides, as for run.
    """
    from simstudy.cli.study_commands import solve_command

    click.echo(solve_command(study, words, form), nl=False)


@simstudy.command()
@click.argument("folder")
@_words_argument
@click.option("--pdb", is_flag=True, help="Open the debugger where a fit raises, or where Ctrl-C stops it.")
@click.option("--save", metavar="FILE.csv", help="Write the data set.")
@_format_option
def replay(folder: str, words: tuple[str, ...], pdb: bool, save: str | None, form: str) -> None:
    """Draw one data set of a run again, and refit it in the foreground.

    \b
    simstudy replay DIR replication=17 scenario.nace=0.5 [estimators=NAME]
    """
    from simstudy.cli.study_commands import replay_from_words

    click.echo(replay_from_words(folder, words, pdb, save, form), nl=False)


@simstudy.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR... [output=DIR]")
@_format_option
def merge(folders: tuple[str, ...], form: str) -> None:
    """Join shards that wrote to separate folders, in results/<study> or output=."""
    from simstudy.cli.study_commands import merge_command

    click.echo(merge_command(folders, form), nl=False)


@simstudy.command()
@click.argument("folder")
@click.option("--unused", is_flag=True, help="Also remove valid fits that the current design does not use.")
@click.option("-n", "--dry-run", is_flag=True, help="Only show what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@_format_option
def clean(folder: str, unused: bool, dry_run: bool, yes: bool, form: str) -> None:
    """Remove fits whose code has since been edited. Shows them first, and in a terminal asks."""
    from simstudy.simulating.housekeeping import clean as remove
    from simstudy.tables import write_table

    def confirm(plan: "pd.DataFrame") -> bool:
        if plan.empty:
            click.echo("Nothing to remove.", err=True)
            return False
        click.echo(write_table(plan, form, "Would remove:" if dry_run else "To remove:"), nl=False)
        return not dry_run and (yes or not sys.stdin.isatty() or click.confirm("Remove these?", err=True))

    remove(folder, unused, confirm)


@simstudy.command()
@click.argument("folder")
@_words_argument
@click.option("--data", is_flag=True, help="Also pack the data files that the study reads.")
@_format_option
def archive(folder: str, words: tuple[str, ...], data: bool, form: str) -> None:
    """Pack a finished study for a reader: results, source, pinned versions, report and README.

    \b
    simstudy archive DIR output=study.zip

    Data files are only listed, by digest, unless you add --data. Refuses if the source has changed since the run.
    """
    from simstudy.cli.sharing_commands import archive_command

    click.echo(archive_command(folder, words, data, form), nl=False)


@simstudy.command()
@click.argument("folder")
@_words_argument
@_format_option
def verify(folder: str, words: tuple[str, ...], form: str) -> None:
    """Refit some replications of an unpacked archive, or of any results, and compare them with the stored rows.

    \b
    simstudy verify FOLDER [replications=200] [workers=2]

    Also checks the source, the data and the summary. Exits with status 1 unless all agree.
    """
    from simstudy.cli.sharing_commands import verify_command

    text, agrees = verify_command(folder, words, form)
    click.echo(text, nl=False)
    if not agrees:
        sys.exit(1)


@simstudy.command()
@click.argument("source")
@_words_argument
@_format_option
def summarize(source: str, words: tuple[str, ...], form: str) -> None:
    """Compute the performance measures of a run, or of a file of estimates. Never refits.

    \b
    simstudy summarize DIR level=0.9 measures=bias,power reference=NAME
    simstudy summarize FILE estimate=b se=se truth=0.5 estimator=method replication=i by=n

    \b
    Options: measures, level, null, reference, failures=separate|common|miss,
             drop_outliers, outlier_limits, mcse=auto|normal|robust,
             null_cell={shift: 0}, given=EXTRA, elements=true|false, average_over=PARAMETERS
    Selecting: scenario.NAME=VALUES, estimators, estimands
    Printing: digits, labels.NAME=TEXT, labels.NAME.VALUE=TEXT
    Columns of a file: estimate, se, variance, df, lower, upper, p_value, reject, truth, estimator,
             estimand, element, replication, by, seconds, extras; and study_level, two_rays
    Reading it: sheet, encoding, sep, decimal, missing, case
    """
    from simstudy.cli.analysis_commands import summarize_command

    click.echo(summarize_command(source, words, form), nl=False)


@simstudy.command()
@click.argument("source")
@_words_argument
@_format_option
def table(source: str, words: tuple[str, ...], form: str) -> None:
    """Lay measures out for a paper, with Monte Carlo SEs in brackets.

    \b
    simstudy table DIR rows=pi_deviation,nace columns=estimator,measure measures=bias,coverage

    A factor that is in neither rows nor columns gets a table for each of its values. digits= fixes
    the decimals. scenario.NAME=, estimators= and estimands= select. Other words are as for summarize.
    """
    from simstudy.cli.analysis_commands import table_command

    click.echo(table_command(source, words, form), nl=False)


@simstudy.command()
@click.argument("source")
@_words_argument
@_format_option
def explain(source: str, words: tuple[str, ...], form: str) -> None:
    """Say what drives a measure, where each estimator keeps within a limit, and where it is worst.

    \b
    simstudy explain DIR confirm=true
    simstudy explain DIR measure=bias limit=-0.1,0.1

    The limit of coverage and of size is Bradley's by default. confirm= runs the study's code, for fresh replications at
    each worst point. show=shares or show=limits gives one part, and CSV and JSON hold the shares unless you ask for the
    limits. Other words are as for table.
    """
    from simstudy.cli.analysis_commands import explain_command

    click.echo(explain_command(source, words, form), nl=False)


@simstudy.command()
@click.argument("source")
@_words_argument
@_format_option
def predict(source: str, words: tuple[str, ...], form: str) -> None:
    """Give measures anywhere within a study's ranges, from smooth models of its fits.

    \b
    simstudy predict DIR measures=coverage,bias scenario.n=200,500 scenario.nace=0.25

    Every combination of the values is a place. at=FILE reads the places from a table. Other words are as for table.
    """
    from simstudy.cli.analysis_commands import predict_command

    click.echo(predict_command(source, words, form), nl=False)


@simstudy.command()
@click.argument("source")
@click.argument("kind")
@_words_argument
@click.option("-o", "--output", metavar="FILE", help="The same as output=FILE.")
def plot(source: str, kind: str, words: tuple[str, ...], output: str | None) -> None:
    """Write a figure as PNG, PDF or SVG.

    \b
    simstudy plot DIR sweep measures=bias,coverage x=nace facet=pi_deviation output=figure.pdf

    \b
    KIND: sweep, lollipop, nested_loop, heat_map, best_map, power, cost, explain, contour (of measures)
          zip, scatter, bland_altman, distribution, se_scatter, p_values, curve (of estimates)

    scenario.NAME=, estimators= and estimands= select. Other words are as for summarize.
    """
    from simstudy.cli.analysis_commands import plot_command

    click.echo(f"Wrote {plot_command(source, kind, [*words, *([f'output={output}'] if output else [])])}", err=True)


@simstudy.command()
@click.argument("source")
@_words_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "latex", "markdown"], case_sensitive=False),
    help="By default, that of output=, or else HTML.",
)
@click.option("-o", "--output", metavar="FILE", help="The same as output=FILE.")
def report(source: str, words: tuple[str, ...], form: str | None, output: str | None) -> None:
    """Write one self-contained HTML page: DIR/report.html, or output=FILE.

    As LaTeX or Markdown it is instead the study's description for a methods section, in DIR/report.tex or report.md.
    Other words are as for summarize.
    """
    from simstudy.cli.analysis_commands import report_command

    click.echo(f"Wrote {report_command(source, [*words, *([f'output={output}'] if output else [])], form)}", err=True)


@simstudy.command()
@click.argument("file")
@click.argument("words", nargs=-1, metavar="ESTIMATOR... [KEY=VALUE]...")
@click.option("--report", metavar="FILE.html", help="Also write a page with the fits' diagnostics.")
@_format_option
def fit(file: str, words: tuple[str, ...], report: str | None, form: str) -> None:
    """Fit estimators to real data: bundled ones, or your own as module.function.

    \b
    simstudy fit trial.csv er_joint pi_weighting outcome=y assigned=z received=s covariates=age,sex

    Each estimator takes the options that it knows. These serve all: weights, cluster, treated,
    categorical, codes, order, case, missing, sheet, encoding, sep, decimal, bootstrap, level, seed and workers.
    Exits with status 1 if only some could be fitted.
    """
    with without_garbage_collection():
        from simstudy.cli.fit_command import fit_command

    fitted = fit_command(file, words)
    click.echo(fitted.write(form), nl=False)
    if form in ("csv", "json"):
        for line in [*fitted.failures, *fitted.notes]:
            click.echo(line, err=True)
    if report:
        click.echo(f"Wrote {fitted.report(report)}", err=True)
    if fitted.failures:
        sys.exit(1)
