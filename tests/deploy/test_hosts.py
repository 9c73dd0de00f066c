import sys

# Runs in a worker, and takes its link down as it starts on its first trees.
CUT_LINK = """
import subprocess
from distributed import WorkerPlugin

class CutLink(WorkerPlugin):
    def transition(self, key, start, finish, **_):
        if finish == "executing" and "tree" in str(key):
            subprocess.run("ip link set eth0 down".split(), check=True)

async def dask_setup(worker):
    await worker.plugin_add(CutLink())
"""

LISTENERS = """
import psutil
listening = [c.laddr for c in psutil.net_connections("tcp") if c.status == "LISTEN"]
assert [a.port for a in listening if a.ip != "127.0.0.1"] == [8786], listening
"""


def start_scheduler(network, deploy):
    host = network.add_host()
    network.start(host, deploy / "run", "scheduler", "--host", network.address(host))
    return f"tls://{network.address(host)}:8786"


def test_fit_on_three_hosts_survives_a_cut_link(network, deploy, job):
    command, check_model = job
    network.environment |= {
        "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "10s",
        "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s",
    }
    (network.folder / "cut_link.py").write_text(CUT_LINK)
    scheduler = start_scheduler(network, deploy)
    steady, unlucky = network.add_host(), network.add_host()
    worker = [deploy / "run", "worker", scheduler, "--nthreads", 1]
    network.start(steady, *worker)
    network.start(unlucky, *worker, "--preload", "cut_link.py")

    on_cluster = ["--scheduler", scheduler, "--wait-for-workers", 2]
    assert network.run(0, deploy / "run", "daskforest", *command, *on_cluster) == 0

    assert "state DOWN" in network.ip(unlucky, "link show eth0")
    check_model()


def test_scheduler_admits_only_its_own_certificate_and_opens_no_other_port(network, deploy):
    scheduler = start_scheduler(network, deploy)
    assert network.run(0, "daskforest", "certificates", "other") == 0

    def connects(address, folder=None, seconds=2):
        files = f"tls_ca_file='certs/ca.pem', tls_client_cert='{folder}/cert.pem', "
        files += f"tls_client_key='{folder}/key.pem'"
        security = f"Security({files if folder else ''})"
        code = "from distributed import Client, Security; "
        code += f"Client({address!r}, timeout={seconds}, security={security})"
        return network.run(0, sys.executable, "-c", code) == 0

    assert connects(scheduler, "certs", seconds=120)
    assert not connects(scheduler, "other")
    assert not connects(scheduler.replace("tls", "tcp"))
    assert network.run(0, sys.executable, "-c", LISTENERS) == 0
