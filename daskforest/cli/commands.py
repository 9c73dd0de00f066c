"""The commands and their options. Their work is imported on use, so that `--help` is quick."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from daskforest import __version__
from daskforest.cli.cluster import connected
from daskforest.cli.report import show


def _separator(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text in ("tab", r"\t"):
        return "\t"
    if text is not None and len(text) != 1:
        raise click.BadParameter("give one character, or the word tab")
    return text


FILE = click.Path(exists=True, dir_okay=False)
JSON = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
EVENT = click.option("--event", metavar="COLUMN", help="Survival: 1 for an event, 0 if censored.")
TASKS = "classification", "regression", "survival", "causal", "isolation"
# The library's messages about text do not know the command's options.
UNREAD_TEXT = "in two ways|is not read as one|is not of the form"
TEXT_OPTIONS = "See --date-format, --decimal, --thousands, --missing and train's --categorical."
TABLE_OPTIONS = [
    click.option("--separator", callback=_separator, help="CSV: such as ';' or tab."),
    click.option("--decimal", type=click.Choice(".,"), help="CSV: the decimal mark."),
    click.option("--thousands", default="", metavar="MARK", help="CSV: as in 1,234 or 1 234."),
    click.option("--date-format", help="CSV: such as %d/%m/%Y."),
    click.option("--missing", multiple=True, help="A value that means missing. Repeatable."),
    click.option("--encoding", default="utf-8", help="CSV: such as cp1252. Default: utf-8."),
    click.option("--skip-rows", type=click.IntRange(0), help="CSV: lines above the header."),
    click.option("--block-size", default="8MB", help="Bytes to read at a time. Default: 8MB."),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        envvar="DASK_SCHEDULER_ADDRESS",
        help="Run on this Dask cluster, not on this machine.",
    ),
    click.option("--scheduler-file", type=FILE, help="The same, from Dask's scheduler file."),
    click.option("--tls-ca-file", type=FILE, help="The cluster's certificate authority."),
    click.option("--tls-cert", type=FILE, help="This client's certificate."),
    click.option("--tls-key", type=FILE, help="This client's private key."),
    click.option("--wait-for-workers", type=click.IntRange(1), help="Start once so many are up."),
    click.option("--worker-timeout", default="1h", help="The longest such wait. Default: 1h."),
    JSON,
]


def reads_table(command: Callable) -> Callable:
    for option in reversed(TABLE_OPTIONS):
        command = option(command)
    return command


def _run(work: Callable, data: str, as_json: bool, **options: Any) -> None:
    from daskforest.cli.table import open_table

    with connected(options):
        table = open_table(data, options)
        try:
            show(work(table, **options), as_json)
        except ValueError as error:
            if not (table.is_csv and re.search(UNREAD_TEXT, str(error))):
                raise
            raise ValueError(f"{error} {TEXT_OPTIONS}") from error


class TrainCommand(click.Command):
    """Has an option for each parameter of the estimators, except under a plain `--help`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--help" in args:
            return super().parse_args(ctx, args)
        from daskforest.cli.parameters import estimator_options

        known = {parameter.name for parameter in self.params}
        self.params += [option for option in estimator_options() if option.name not in known]
        return super().parse_args(ctx, args)


@click.group(no_args_is_help=False, context_settings={"max_content_width": 100})
@click.version_option(__version__)
def daskforest() -> None:
    """Random forests on tables of any size.

    DATA is Parquet or CSV: a file, a folder, a quoted glob or a URL. MODEL is a model file or a
    store.
    """


@daskforest.command(cls=TrainCommand)
@click.argument("data")
@click.option("--target", metavar="COLUMN", help="The column to predict. For survival: the time.")
@EVENT
@click.option("--treatment", metavar="COLUMN", help="Learn this column's effect on the target.")
@click.option("--output", metavar="MODEL", help="Where to save the model.")
@click.option("--store", metavar="FOLDER", help="Keep the trees here as they grow. It can resume.")
@click.option("--task", type=click.Choice(TASKS), help="Default: inferred, but for isolation.")
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Not a feature. Repeatable.")
@click.option("--include", multiple=True, metavar="COLUMN", help="A feature, though named id.")
@click.option("--categorical", multiple=True, metavar="COLUMN", help="Read as text. Repeatable.")
@click.option("--weights", metavar="COLUMN", help="The rows' weights.")
@click.option("--groups", metavar="COLUMN", help="Rows that are to be drawn together.")
@click.option("--extra-trees", is_flag=True, help="Split at random thresholds.")
@reads_table
@click.help_option("--help-all", help="Also list the estimators' options.")
def train(**options: Any) -> None:
    """Train a forest on DATA and save it.

    Every parameter of the estimators is an option too, such as --n-estimators 500 or
    --max-features sqrt. --seed is short for --random-state.
    """
    if options["target"] is None and options["task"] != "isolation":
        raise click.UsageError("Missing option '--target'.")
    if not (options["output"] or options["store"]):
        raise click.UsageError("Missing option '--output' or '--store'.")
    from daskforest.cli.training import train

    _run(train, **options)


@daskforest.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("--output", required=True, metavar="FILE", help="A .parquet or .csv file.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy to the output. Repeatable.")
@reads_table
def predict(**options: Any) -> None:
    """Write a prediction for each row of DATA, in order."""
    from daskforest.cli.predicting import predict

    _run(predict, **options)


@daskforest.command()
@click.argument("model_path", metavar="MODEL")
@click.argument("data")
@click.option("--target", metavar="COLUMN", help="Default: the column that was trained on.")
@EVENT
@reads_table
def evaluate(**options: Any) -> None:
    """Score a model on the labelled rows of DATA."""
    from daskforest.cli.evaluating import evaluate

    _run(evaluate, **options)


@daskforest.command()
@click.argument("model_path", metavar="MODEL")
@JSON
def describe(model_path: str, as_json: bool) -> None:
    """Say what a model holds."""
    from daskforest.cli.describing import describe, load_forest

    show(describe(load_forest(model_path)), as_json)


@daskforest.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--days", type=click.IntRange(1), default=365, help="Lifetime. Default: 365.")
def certificates(folder: Path, days: int) -> None:
    """Make the certificates for a cluster with mutual TLS."""
    from daskforest.cli.certificates import write_certificates

    write_certificates(folder, days)
    click.echo(f"Wrote {folder}. Whoever can read key.pem can run code on the cluster.")
