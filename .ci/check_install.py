"""An installed daskforest trains, saves, loads and predicts, from Python and from a shell."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_iris

import daskforest

assert Path(daskforest.__file__).is_relative_to(sys.prefix), "this is the checkout, not an install"
iris = load_iris(as_frame=True).frame
iris.to_csv("iris.csv", index=False)
program = Path(sys.executable).with_name("daskforest")
train = [program, "train", "iris.csv", "--target", "target", "--output", "iris.forest"]
subprocess.run(train, check=True)
subprocess.run([program, "predict", "iris.forest", "iris.csv", "--output", "out.csv"], check=True)

daskforest.save(daskforest.load("iris.forest"), "again.forest")
predicted = daskforest.load("again.forest").predict(iris)
assert (predicted == pd.read_csv("out.csv").iloc[:, 0]).all()
assert (predicted == iris["target"]).mean() > 0.95

# What a user's type checker sees: the real signature, and so a wrong argument.
Path("typed.py").write_text("import daskforest\ndaskforest.RandomForestRegressor(max_depth='3')\n")
checked = subprocess.run([sys.executable, "-m", "mypy", "typed.py"], capture_output=True, text=True)
assert 'Argument "max_depth"' in checked.stdout, checked.stdout
