"""The cache of compiled kernels, in fresh processes that each compile one tiny kernel."""

import os
import subprocess
import sys

import pytest

STEP = """
from daskforest.core.jit import step

@step
def amount():
    return {}
"""
KERNEL = """
from daskforest.core.jit import kernel
from tiny_step import amount

@kernel
def add(x):
    return x + amount()
"""
# Numba's event is sent for a real compile, and not for a read from the cache.
SCRIPT = """
from numba.core.event import install_recorder
from tiny_kernel import add
{}
with install_recorder("numba:compile") as events:
    print(add({}), "compiled" if events.buffer else "cached")
"""
NOTICE = "daskforest is compiling its kernels"


@pytest.fixture
def start(tmp_path):
    (tmp_path / "tiny_step.py").write_text(STEP.format(1))
    (tmp_path / "tiny_kernel.py").write_text(KERNEL)

    def start(after_import="", x=10, cache=tmp_path / "cache"):
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(cache),
            "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
            "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        }
        command = [sys.executable, "-c", SCRIPT.format(after_import, x)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=environment, text=True, **pipes)

    return start


def output(process):
    printed, errors = process.communicate()
    assert process.returncode == 0, errors
    return printed.strip()


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"], ids=["index", "code"])
def test_a_truncated_file_is_compiled_again_and_replaced(start, tmp_path, pattern):
    assert output(start()) == "11 compiled"
    (path,) = tmp_path.rglob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    assert output(start()) == "11 compiled"
    output(start())  # fills the cache that the last one emptied
    assert output(start()) == "11 cached"


def test_a_folder_that_cannot_be_made(start):
    assert output(start(cache=os.path.join(os.devnull, "cache"))) == "11 compiled"


def test_a_file_that_cannot_be_written(start, tmp_path):
    output(start())
    (path,) = tmp_path.rglob("*.nbc")
    path.unlink()
    path.mkdir()  # permissions would not stop root
    assert output(start()) == "11 compiled"


def test_an_upgrade_under_a_running_process_leaves_no_stale_code(start, tmp_path):
    upgrade = f"open({str(tmp_path / 'tiny_step.py')!r}, 'w').write({STEP.format(200)!r})"
    assert output(start(upgrade)) == "11 compiled"
    assert output(start()) == "210 compiled"


def test_each_cpu_has_files_of_its_own(start, tmp_path):
    output(start())
    other = "import llvmlite.binding as llvm; llvm.get_host_cpu_name = lambda: 'generic'"
    assert output(start(other)) == "11 compiled"
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
    assert output(start()) == "11 cached"


def test_processes_that_race_keep_their_signatures_apart_and_give_one_notice(start):
    numbers = [10, 0.5, 10]
    racing = [process.communicate() for process in [start(x=x) for x in numbers]]
    later = [start(x=x).communicate() for x in numbers[:2]]
    assert [printed.split()[0] for printed, _ in racing] == ["11", "1.5", "11"]
    assert [printed.strip() for printed, _ in later] == ["11 cached", "1.5 cached"]
    assert "".join(errors for _, errors in racing + later).count(NOTICE) == 1
