"""Where a command runs: on this machine, or on the cluster that the user named."""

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
)


@contextmanager
def connected(options: dict[str, Any]) -> Iterator[None]:
    """Takes its own options out of `options`."""
    address, file, ca_file, cert, key, n_workers = map(options.pop, CLUSTER_OPTIONS)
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
            client.wait_for_workers(n_workers)
        yield


def local_cluster(memory: int) -> Any:
    """A worker that spills to disk. Within this process, no other user can send it code."""
    from distributed import Client

    http = "127.0.0.1:0"
    return Client(
        processes=False, memory_limit=memory, dashboard_address=http, worker_dashboard_address=http
    )
