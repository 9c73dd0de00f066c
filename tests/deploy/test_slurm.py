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


@pytest.mark.skipif(
    not shutil.which("slurmctld", path="/usr/sbin"), reason="Debian's slurm-wlm is not installed"
)
def test_fit_on_slurm_jobs_and_release_them(network, deploy, job):
    command, check_model = job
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
    assert network.run(host, *recipe, *size, "--", *command, "--wait-for-workers", 2) == 0

    check_model()
    assert len(list(folder.glob("slurm-*.out"))) == 2
    assert soon(network, '-z "$(squeue -h)"')
