"""Everything public has a numpydoc docstring, true to its signature, whose example runs."""

import doctest
import inspect
import re
import subprocess
import sys

import numpy
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import daskforest
from daskforest.inspection import plots

NOT_REQUIRED = {
    "ES01",  # an extended summary
    "GL01",  # the summary below the opening quotes
    "SA01",  # a See Also section
    "SS05",  # a verb first: it takes any word that ends in s for a verb in the third person
}


def public_objects():
    """By dotted name. A method that several estimators share comes once."""
    found = {}
    for module in (daskforest, plots):
        for name in module.__all__:
            item, path = getattr(module, name), f"{module.__name__}.{name}"
            found[item] = path
            for method_name, method in inspect.getmembers_static(item, inspect.isfunction):
                is_ours = method.__module__.startswith("daskforest")
                if is_ours and not method_name.startswith("_"):
                    found.setdefault(method, f"{path}.{method_name}")
    return {path: item for item, path in found.items()}


PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_follows_numpydoc(name):
    assert [error for error in validate(name)["errors"] if error[0] not in NOT_REQUIRED] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_documented_defaults_are_the_real_ones(name):
    documented = {}
    for entry in NumpyDocString(inspect.getdoc(PUBLIC[name]))["Parameters"]:
        if default := re.search(r"default=(.*)", entry.type):
            documented |= dict.fromkeys(entry.name.split(", "), eval(default[1], {"numpy": numpy}))
    parameters = inspect.signature(PUBLIC[name]).parameters.values()
    assert documented == {p.name: p.default for p in parameters if p.default is not p.empty}


@pytest.mark.parametrize("name", [name for name in PUBLIC if hasattr(PUBLIC[name], "get_params")])
def test_fitted_attributes_are_documented(name):
    documented = {entry.name for entry in NumpyDocString(PUBLIC[name].__doc__)["Attributes"]}
    real = {each for each in dir(PUBLIC[name]) if re.fullmatch(r"[a-z]\w*_", each)}
    assert documented >= real - {"forest_", "leaf_samples_"}  # those two are internal


@pytest.mark.parametrize("name", PUBLIC)
def test_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


def test_importing_the_package_loads_nothing_heavy():
    code = "import daskforest, sys; dir(daskforest); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "sklearn", "numpy"} & set(loaded)
