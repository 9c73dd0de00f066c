import time
from contextlib import ExitStack

import dask
import pytest
from distributed import LocalCluster  # now, or leaving a `config.set` would take its defaults too

# By default an idle cluster takes a seventh of a core to watch itself.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}


def start_cluster(**options):
    defaults = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp"}
    return LocalCluster(dashboard_address="127.0.0.1:0", **defaults | options)


@pytest.fixture(scope="session", autouse=True)
def patient_clusters():
    """A while after losing a worker, a cluster closes its place if that is empty just then, as it
    is during a later test's restart."""
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}):
        yield


@pytest.fixture(scope="session")
def shared_clusters():
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def shared_cluster(shared_clusters):
    """Replaced if an earlier test has left tasks on it, lest later tests fail for those."""
    deadline = time.monotonic() + 2
    while shared_clusters and shared_clusters[0].scheduler.tasks:
        time.sleep(0.02)
        if time.monotonic() > deadline:
            shared_clusters.pop().close()
    if not shared_clusters:
        with dask.config.set(QUIET):
            shared_clusters.append(start_cluster())
    return shared_clusters[0]


@pytest.fixture
def client(shared_cluster):
    """The default client during one test, on two worker processes that the tests share."""
    with shared_cluster.get_client() as client:
        yield client


@pytest.fixture
def make_client():
    """Starts a cluster of the test's own, from LocalCluster's options."""
    # A client that is shut down inside its `with` block stays Dask's configured scheduler.
    with dask.config.set(scheduler=None), ExitStack() as stack:

        def make(**options):
            cluster = stack.enter_context(start_cluster(**options))
            return stack.enter_context(cluster.get_client())

        yield make


@pytest.fixture
def no_compute():
    """`with no_compute():` fails if Dask computes anything."""

    def refuse(*args, **kwargs):
        raise AssertionError("something was computed that should have stayed lazy")

    return lambda: dask.config.set(scheduler=refuse)
