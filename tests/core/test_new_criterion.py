"""The criterion of CONTRIBUTING.md, added to a copy of the package just as that page says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

CHECKS = """
import dask
import numpy as np
import pytest

from daskforest import RandomForestClassifier, RandomForestRegressor


def cost(y):
    return len(y) * (1 - ((np.bincount(y) / len(y)) ** 3).sum())


for seed in range(4):  # noise, and too many values for a bin each, so that bounds matter
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(700, 2)), rng.integers(2 + seed % 2, size=700)
    model = RandomForestClassifier(
        1, criterion="cubic", max_depth=3, max_features=None, bootstrap=False, random_state=seed
    )
    (tree,) = model.fit(X, y).forest_.trees
    assert model.plan_.kind == "replicated"
    sides = [x <= value for x in X.T for value in np.sort(x)[:-1]]
    best = max(cost(y) - cost(y[left]) - cost(y[~left]) for left in sides)
    assert tree.gain[0] == pytest.approx(best)
    assert tree.node_impurities()[0] == pytest.approx(cost(y) / len(y))

    with dask.config.set({"daskforest.task-memory": "4kB"}):
        assert list(model.fit(X, y).forest_.trees) == [tree]
    assert model.plan_.kind == "sharded"

with pytest.raises(ValueError, match="criterion"):
    RandomForestRegressor(criterion="cubic").fit(X, y)
"""


def copy_with_the_criterion(folder):
    page = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    without = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "daskforest", folder / "daskforest", ignore=without)
    ((path, code),) = re.findall(r"(?s)Save this as `(.*?)`:\s+```python\n(.*?)```", page)
    (folder / path).write_text(code, encoding="utf-8")
    registry = folder / re.findall(r"Register it in `(.*?)`", page)[0]
    text = registry.read_text(encoding="utf-8")
    for kept, added in re.findall(r"```diff\n (.*\n)\+(.*\n)```", page):
        assert kept in text
        text = text.replace(kept, kept + added)
    registry.write_text(text, encoding="utf-8")


def test_one_file_and_its_registration_give_exact_trees_under_both_plans(tmp_path):
    copy_with_the_criterion(tmp_path)
    run = subprocess.run(
        [sys.executable, "-c", CHECKS],
        cwd=tmp_path,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
    )
    assert run.returncode == 0, run.stderr
