"""Run one daskforest command on workers that SLURM starts for it, and release them afterwards.

    deploy/run python deploy/slurm.py --jobs 4 --cores 16 --memory 64GB -- train DATA ...

The certificates, the data and this Python must be at the same paths on the compute nodes.
"""

import argparse
import subprocess
import sys

from dask_jobqueue import SLURMCluster
from distributed import Security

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
parser.add_argument("command", nargs="+", help="the arguments of daskforest, after --")
options = vars(parser.parse_args())
command, n_jobs = options.pop("command"), options.pop("jobs")

security = Security(require_encryption=True)
if security.tls_ca_file is None:
    parser.error("start this through deploy/run, which supplies the certificates")

with SLURMCluster(
    **options,
    processes=1,  # the threads of one process share one copy of the table
    security=security,
    scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
) as cluster:
    cluster.scale(jobs=n_jobs)
    on_cluster = ["--scheduler", cluster.scheduler_address]
    status = subprocess.call([sys.executable, "-m", "daskforest", *command, *on_cluster])
sys.exit(status)
