"""Run one daskforest command on workers that SLURM starts for it, and release them afterwards.

    deploy/run python deploy/slurm.py --jobs 4 --cores 16 --memory 64GB -- train DATA ...

The certificates, the data and this Python must be at the same paths on the compute nodes.
"""

import argparse
import subprocess
import sys
import time
from uuid import uuid4

from dask.utils import parse_timedelta
from dask_jobqueue import SLURMCluster
from distributed import Security

POLL_SECONDS = 5

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("--jobs", type=int, required=True, help="how many workers to ask for")
parser.add_argument("--cores", type=int, required=True, help="of each worker")
parser.add_argument("--memory", required=True, help="of each worker, such as 64GB")
parser.add_argument("--walltime", default="01:00:00")
parser.add_argument("--queue")
parser.add_argument("--account")
parser.add_argument("--interface", help="the network to use, such as ib0")
parser.add_argument(
    "--local-directory",
    default="${SLURM_TMPDIR:-${TMPDIR:-/tmp}}",
    help="a folder on each node's own disk, where its worker spills (default: %(default)s)",
)
parser.add_argument("--wait", default="1h", help="how long to go without a worker (default: 1h)")
parser.add_argument("command", nargs="+", help="the arguments of daskforest, after --")
options = vars(parser.parse_args())
command, n_jobs, wait = options.pop("command"), options.pop("jobs"), options.pop("wait")
patience = parse_timedelta(wait)
job_name = f"daskforest-{uuid4().hex[:8]}"

security = Security(require_encryption=True)
if security.tls_ca_file is None:
    parser.error("start this through deploy/run, which supplies the certificates")


async def submit(cluster: SLURMCluster) -> None:
    cluster.scale(jobs=n_jobs)
    try:
        await cluster  # otherwise a refusal would only be logged
    except RuntimeError as error:
        raise OSError(f"SLURM refused the job: {str(error).rpartition('stderr:')[2]}") from None


def watch(cluster: SLURMCluster, process: subprocess.Popen) -> int:
    """The command's exit status. Raises if it is left with no worker and no hope of one."""
    last_seen = time.monotonic()
    while True:
        try:
            return process.wait(POLL_SECONDS)
        except subprocess.TimeoutExpired:
            if cluster.scheduler.workers:
                last_seen = time.monotonic()
                continue
        query = ["squeue", "--noheader", "--name", job_name, "--format", "%T (%r)"]
        queue = subprocess.run(query, capture_output=True, text=True)
        if not queue.returncode and not queue.stdout:
            raise OSError("every SLURM job has ended, so no worker will come: see slurm-*.out")
        if time.monotonic() - last_seen > patience:
            states = ", ".join(sorted(set(queue.stdout.splitlines()))) or queue.stderr
            raise OSError(
                f"SLURM started no worker in {wait}; the jobs are {states}. Ask for fewer --cores "
                "or less --memory, check --interface and slurm-*.out, or raise --wait"
            )


def run(cluster: SLURMCluster) -> int:
    cluster.sync(submit, cluster)
    on_cluster = ["--scheduler", cluster.scheduler_address, "--worker-timeout", wait]
    with subprocess.Popen([sys.executable, "-m", "daskforest", *command, *on_cluster]) as process:
        try:
            return watch(cluster, process)
        finally:
            process.terminate()


with SLURMCluster(
    **options,  # --memory is both the job's allocation and its worker's limit
    job_name=job_name,
    processes=1,  # the threads of one process share one copy of the table
    security=security,
    scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
) as cluster:
    try:
        status = run(cluster)
    except OSError as error:
        print("daskforest: error:", *str(error).split(), file=sys.stderr)
        status = 1
sys.exit(status)
