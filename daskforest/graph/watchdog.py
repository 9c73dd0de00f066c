"""Dask pauses a worker that is short of memory, and waits for ever if nothing can be spilled."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from dask.utils import format_bytes

if TYPE_CHECKING:
    from distributed import Client

SECONDS_BETWEEN_LOOKS = 5.0
PATIENCE = 6  # looks in a row
PAUSE_SHARE = 0.8


class Watchdog:
    """Calls `give_up` once a worker has stayed paused while nothing ran anywhere."""

    def __init__(self, client: Client, give_up: Callable[[], None]) -> None:
        self.error: MemoryError | None = None
        self._client, self._give_up, self._stopped = client, give_up, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        n_looks = 0
        while not self._stopped.wait(SECONDS_BETWEEN_LOOKS):
            with suppress(Exception):  # a lost cluster is for the fit itself to report
                stuck = self._stuck_worker()
                n_looks = n_looks + 1 if stuck else 0
                if stuck and n_looks >= PATIENCE:
                    self.error = _out_of_memory(stuck["metrics"]["memory"], stuck["memory_limit"])
                    return self._give_up()

    def _stuck_worker(self) -> dict | None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if any(worker["metrics"]["task_counts"].get("executing") for worker in workers):
            return None
        return next((worker for worker in workers if worker["status"] == "paused"), None)


def _out_of_memory(used: int, limit: int) -> MemoryError:
    return MemoryError(
        f"Dask has paused a worker that uses {format_bytes(used)} of its {format_bytes(limit)}, "
        "and it has nothing left to spill. Give workers at least "
        f"{format_bytes(int(1.25 * used / PAUSE_SHARE))} or fewer threads, or set Dask's config "
        "key daskforest.task-memory to less than the table, which then stays in shards."
    )
