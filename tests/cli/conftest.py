import json
import shlex

import numpy as np
import pandas as pd
import pytest

from daskforest.cli import main


class Shell:
    """Runs commands in this process, in an empty folder."""

    def __init__(self, capsys, folder):
        self.capsys, self.folder = capsys, folder

    def run(self, command):
        main(shlex.split(command))
        self.out, self.err = self.capsys.readouterr()
        return self.out

    def report(self, command):
        return json.loads(self.run(f"{command} --json"))

    def train(self, arguments):
        return self.report(f"train --target y --output model --seed 0 --n-estimators 5 {arguments}")

    def error(self, command):
        """The one line of a command that fails, and leaves no file behind."""
        before = set(self.folder.rglob("*"))
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command))
        out, err = self.capsys.readouterr()
        [line] = [line for line in err.strip().splitlines() if ": note: " not in line]
        assert stop.value.code and not out and line.startswith("daskforest: error: ")
        assert set(self.folder.rglob("*")) == before
        return line


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys, tmp_path)


@pytest.fixture
def rows(shell):
    """Numbers, a missing value, text and dates, also saved as rows.csv and rows.parquet."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "size": (4000 * rng.random(120)).round(2),
            "count": rng.integers(0, 9, 120),
            "city": rng.choice(["Oslo", "Rome", "Zürich"], 120),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, 120), "D"),
        }
    )
    rows["y"] = np.where((rows["size"] > 2000) ^ (rows.city == "Rome"), "yes", "no")
    rows.loc[3, "size"] = np.nan
    rows.to_csv("rows.csv", index=False)
    rows.to_parquet("rows.parquet", row_group_size=25)
    return rows
