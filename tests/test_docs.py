"""Every `python` block of a page runs, in order, as one script in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    """The page with all but its Python blanked, so that an error's line number is the page's."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.lstrip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            line = ""
        lines.append("" if indent is None else line[indent:])
    return "\n".join(lines)


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p).strip()], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    # Read from standard input, as if typed in, a page may start a cluster without a main guard.
    command = "import sys; exec(compile(sys.stdin.buffer.read(), sys.argv[1], 'exec'))"
    run = subprocess.run(
        [sys.executable, "-c", command, page],
        input=code_of(page),
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg"},
        capture_output=True,
        encoding="utf-8",
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_on_a_page_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_names_everything_public():
    import daskforest
    from daskforest.inspection import plots

    names = {*daskforest.__all__, *plots.__all__}
    for estimator in (daskforest.RandomForestClassifier(), daskforest.RandomForestRegressor()):
        names.update(estimator.get_params())
        names.update(name for name in dir(estimator) if name.startswith("predict"))
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert names - words == set()
