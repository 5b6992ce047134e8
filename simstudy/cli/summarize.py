import click

from simstudy.cli import options


@click.command()
@click.argument("source")
@options.words
@options.table_format
def summarize(source: str, words: tuple[str, ...], form: str) -> None:
    """Compute the performance measures of a run, or of a file of estimates. Never refits.

    \b
    simstudy summarize DIR level=0.9 measures=bias,power reference=NAME
    simstudy summarize FILE estimate=b se=se truth=0.5 estimator=method replication=i by=n

    \b
    Options: measures, level, null, reference, failures=separate|common|miss,
             drop_outliers, outlier_limits, mcse=auto|normal|robust
    Columns of a file: estimate, se, variance, df, lower, upper, p_value, truth, estimator,
             estimand, replication, by; and study_level, two_rays
    Reading it: sheet, encoding, sep, decimal, missing, case
    """
    from simstudy.cli.analysis_commands import summarize_command

    click.echo(summarize_command(source, words, form), nl=False)
