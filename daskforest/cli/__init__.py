"""The `daskforest` command."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

import click

from daskforest.cli.commands import daskforest
from daskforest.cli.report import say

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Whatever goes wrong becomes one line and a non-zero exit."""
    # Batch systems end a job with SIGTERM; as an interrupt, it lets partial output be removed.
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            daskforest.main(arguments, "daskforest", standalone_mode=False)
    except click.Abort:
        say("error", "interrupted")
        sys.exit(INTERRUPTED)
    except click.ClickException as error:
        say("error", f"{error.format_message()} (see --help)")
        sys.exit(error.exit_code)
    except Exception as error:
        if os.environ.get("DASKFOREST_TRACEBACK"):
            raise
        expected = isinstance(error, ValueError | OSError | ImportError) and str(error)
        say("error", error if expected else f"{type(error).__name__}: {error}")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
