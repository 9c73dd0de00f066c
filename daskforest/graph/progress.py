"""A progress bar that appears only on long jobs that someone is watching."""

import sys
import time
from typing import Any, Self

QUIET_SECONDS = 2.0


class Progress:
    """With `verbose` the bar shows at once, even in a log. Without a label it never shows."""

    def __init__(self, label: str | None, total: int, unit: str, verbose: int = 0) -> None:
        self._options = {"desc": label, "total": total, "unit": unit, "leave": bool(verbose)}
        self._wanted = label is not None and (verbose > 0 or _is_interactive())
        self._show_at = time.monotonic() + (0 if verbose else QUIET_SECONDS)
        self._bar: Any = None
        self._done = 0

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif self._wanted and time.monotonic() >= self._show_at:
            from tqdm import tqdm  # short jobs do not pay for the import

            self._bar = tqdm(initial=self._done, **self._options)


def _is_interactive() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
