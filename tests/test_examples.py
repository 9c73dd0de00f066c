import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "least", "most"), [("moons", 0.87, 0.90), ("sine", 0, 0.20)])
def test_an_example_reaches_its_score_and_draws_its_picture(name, least, most, tmp_path):
    run = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert least <= float(re.search(r": (\d\.\d+)", run.stdout)[1]) <= most
    with Image.open(tmp_path / f"{name}.png") as picture:
        assert len(picture.getcolors(2**24)) > 100


def test_the_notebook_runs_and_shows_its_pictures(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    pages = [data["text/html"] for data in shown if "text/html" in data]
    assert sum("image/png" in data for data in shown) == 5
    assert sum("data:image/png" in page for page in pages) == 2
    assert any("Out-of-bag score" in page for page in pages)
