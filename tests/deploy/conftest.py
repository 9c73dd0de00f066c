import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.cli import main

DEPLOY = Path(__file__).parents[2] / "deploy"


class Network:
    """Hosts in network namespaces of their own, joined by a bridge in the first one."""

    def __init__(self, folder):
        self.folder, self.hosts, self.processes = folder, [], []
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
        self.environment = os.environ | {"PATH": path, "DASKFOREST_CERTS": str(folder / "certs")}

    def add_host(self):
        """Returns the host's number. Its link is eth0."""
        number, name = len(self.hosts), f"daskforest-{uuid4().hex[:8]}"
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
            pytest.skip("network namespaces cannot be made here")
        self.hosts.append(name)
        if number == 0:
            self.ip(0, "link add eth0 type bridge")
        else:
            self.ip(0, f"link add port{number} type veth peer name eth0 netns {name}")
            self.ip(0, f"link set port{number} master eth0 up")
        self.ip(number, f"address add {self.address(number)}/24 dev eth0")
        self.ip(number, "link set eth0 up")
        self.ip(number, "link set lo up")
        return number

    def address(self, host):
        return f"10.77.0.{host + 1}"

    def ip(self, host, command):
        arguments = ["ip", "-n", self.hosts[host], *command.split()]
        return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout

    def start(self, host, *command):
        process = subprocess.Popen(
            ["ip", "netns", "exec", self.hosts[host], *map(str, command)],
            cwd=self.folder,
            env=self.environment,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def run(self, host, *command):
        return self.start(host, *command).wait(timeout=300)

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for name in self.hosts:
            subprocess.run(["ip", "netns", "delete", name], check=True)


@pytest.fixture
def deploy():
    return DEPLOY


@pytest.fixture
def network(tmp_path):
    main(["certificates", str(tmp_path / "certs")])
    network = Network(tmp_path)
    yield network
    network.close()


@pytest.fixture
def job(tmp_path):
    """A training command, and a check that it made the forest that one machine makes."""
    X = pd.DataFrame(np.random.default_rng(0).random((20_000, 4)), columns=list("abcd"))
    y = (X.a + X.b > 1).rename("y")
    X.assign(y=y).to_parquet(tmp_path / "rows.parquet", row_group_size=5000)
    local = daskforest.RandomForestClassifier(200, random_state=1).fit(X, y)

    def check():
        assert daskforest.load(tmp_path / "model").forest_.trees == local.forest_.trees

    command = "train rows.parquet --target y --output model --n-estimators 200 --seed 1"
    return command.split(), check
