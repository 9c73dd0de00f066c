import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "least", "most"), [("moons", 0.87, 0.90), ("sine", 0, 0.20)])
def test_an_example_reaches_its_score_and_draws_its_picture(name, least, most, tmp_path):
    run = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert least <= float(re.search(r": (\d\.\d+)", run.stdout)[1]) <= most
    with Image.open(tmp_path / f"{name}.png") as picture:
        assert len(picture.getcolors(2**24)) > 100


NOTEBOOKS = {  # its pictures, and a figure that it prints, with the bounds that its prose assumes
    "rare_events": (3, r"finds (\d+)% of the bad", 35, 70),
    "house_prices": (7, r"new houses: (\S+)", 0.83, 0.95),
    "raster": (1, r"Vegetation +(\S+)", 0.5, 0.8),
    "larger_than_memory": (0, r"kept back: (\S+)", 0.75, 0.95),
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_answers_its_question(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    n_pictures, pattern, least, most = NOTEBOOKS[path.stem]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "\n".join(out.get("text") or out["data"].get("text/plain", "") for out in outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == n_pictures
    assert least <= float(re.search(pattern, text)[1]) <= most
