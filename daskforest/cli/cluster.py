"""Where a command runs: on this machine, or on the cluster that the user named."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

CLUSTER_OPTIONS = (
    "scheduler",
    "scheduler_file",
    "tls_ca_file",
    "tls_cert",
    "tls_key",
    "wait_for_workers",
    "worker_timeout",
)


@contextmanager
def connected(options: dict[str, Any]) -> Iterator[None]:
    """Takes its own options out of `options`."""
    address, file, ca_file, cert, key, n_workers, timeout = map(options.pop, CLUSTER_OPTIONS)
    tls = {"tls_ca_file": ca_file, "tls_client_cert": cert, "tls_client_key": key}
    tls = {name: path for name, path in tls.items() if path}
    if not (address or file):
        if tls or n_workers:
            raise ValueError("options for a cluster need --scheduler or --scheduler-file")
        yield
        return
    from distributed import Client, Security

    security = Security(require_encryption=True, **tls) if tls else Security()
    with Client(None if file else address, scheduler_file=file, security=security) as client:
        if n_workers:
            client.wait_for_workers(n_workers, timeout)
        yield


def local_cluster(free_memory: int) -> Any:
    """A worker that spills to disk. Within this process, no other user can send it code."""
    import psutil
    from distributed import Client

    return Client(
        processes=False,
        memory_limit=free_memory + psutil.Process().memory_info().rss,  # it counts the process
        silence_logs=logging.ERROR,  # it would warn at every pause to spill
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )
