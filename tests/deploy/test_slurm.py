import os
import shutil
import socket
import sys

import pytest

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
NodeName={host} NodeAddr={address} CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


def soon(network, condition):
    wait = f"for i in $(seq 60); do [ {condition} ] && exit 0; sleep 0.5; done; exit 1"
    return network.run(0, "sh", "-c", wait) == 0


@pytest.fixture
def slurm(network, deploy):
    """Starts SLURM on one host. Returns a function that runs the recipe there."""
    if not shutil.which("slurmctld", path="/usr/sbin"):
        pytest.skip("Debian's slurm-wlm is not installed")
    host, folder = network.add_host(), network.folder
    names = {"host": socket.gethostname().partition(".")[0], "address": network.address(host)}
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, **names))
    # No cgroup is used, but unless told a version slurmd looks for one, and stops if it finds none.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "spool").mkdir()
    network.environment["SLURM_CONF"] = str(folder / "slurm.conf")
    (folder / "munge.key").write_bytes(os.urandom(64))
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    network.start(host, "munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
    assert soon(network, "-S munge.socket")
    network.start(host, "slurmctld", "-D")
    network.start(host, "slurmd", "-D")
    assert soon(network, '"$(sinfo -h -o %t)" = idle')

    recipe = [deploy / "run", sys.executable, deploy / "slurm.py", "--interface", "eth0"]
    size = ["--jobs", 2, "--cores", 1, "--memory", "2GB", "--walltime", "00:10:00"]
    return lambda *arguments: network.run(host, *recipe, *size, *arguments)


def test_fit_on_slurm_jobs_and_release_them(network, slurm, job):
    command, check_model = job
    scratch = network.folder / "scratch"
    assert slurm("--local-directory", scratch, "--", *command, "--wait-for-workers", 2) == 0

    check_model()
    logs = [log.read_text() for log in network.folder.glob("slurm-*.out")]
    assert len(logs) == 2
    assert all("1.86 GiB" in log and f"Local Directory: {scratch}" in log for log in logs)
    assert soon(network, '-z "$(squeue -h)"')


def test_error_when_slurm_starts_no_worker(network, slurm, capfd):
    (network.folder / "rows.csv").write_text("x,y\n1,2\n")
    command = ["--", "train", "rows.csv", "--target", "y", "--output", "model"]

    assert slurm("--queue", "absent", *command) == 1
    assert "SLURM refused the job: sbatch: error: invalid partition" in capfd.readouterr().err

    assert slurm("--jobs", 1, "--local-directory", "/dev/null/scratch", *command) == 1
    assert "every SLURM job has ended" in capfd.readouterr().err

    network.run(0, "scontrol", "update", "PartitionName=all", "State=DOWN")
    assert slurm("--wait", "1s", *command) == 1
    assert "SLURM started no worker in 1s; the jobs are PENDING" in capfd.readouterr().err
    assert soon(network, '-z "$(squeue -h)"')
