"""The command on survival, causal and isolation forests gives what Python gives."""

import numpy as np
import pandas as pd
import pytest

from daskforest import load

TRAIN = "train --output model --seed 0 --n-estimators 40"


@pytest.fixture
def trial(shell):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(20, 90, 300), "city": rng.choice([*"abc"], 300)})
    rows["treated"] = rng.integers(0, 2, 300)
    rows["days"] = (rng.exponential(np.exp(6 - rows.age / 20)) + 20 * rows.treated).round()
    rows["died"] = rng.random(300) < 0.7
    rows.to_csv("trial.csv", index=False)
    rows.to_parquet("trial.parquet", row_group_size=70)
    return rows


def predictions(shell, data):
    shell.run(f"predict model {data} --output out.parquet")
    return pd.read_parquet("out.parquet")


@pytest.mark.parametrize("data", ["trial.csv", "trial.parquet"])
def test_survival(shell, trial, data):
    report = shell.report(f"{TRAIN} {data} --target days --event died")
    model, X = load("model"), trial[["age", "city", "treated"]]
    assert (report["task"], list(report["columns"])) == ("survival", list(X))
    assert report["out_of_bag_concordance"] == model.oob_score_ > 0.6
    np.testing.assert_equal(predictions(shell, data)["risk"].to_numpy(), model.predict(X))
    scores = shell.report(f"evaluate model {data}")
    assert scores["concordance"] == model.score(X, trial[["died", "days"]])


def test_causal(shell, trial):
    report = shell.report(f"{TRAIN} trial.csv --target days --treatment treated --ignore died")
    model, X = load("model"), trial[["age", "city"]]
    assert (report["average_effect"], report["standard_error"]) == model.average_effect()
    expected = np.c_[model.predict(X), model.predict_interval(X)]
    np.testing.assert_equal(predictions(shell, "trial.csv").to_numpy(), expected)
    assert "does not apply to CausalForest" in shell.error("evaluate model trial.csv")


def test_isolation_keeps_rows_whose_first_column_is_missing(shell, trial):
    trial.loc[:9, "age"] = np.nan
    trial.to_parquet("trial.parquet")
    report = shell.report(f"{TRAIN} trial.parquet --task isolation --contamination 0.1")
    found = predictions(shell, "trial.parquet")
    assert (report["rows"], (found["prediction"] == -1).sum()) == (300, 30)
    np.testing.assert_equal(found["score"].to_numpy(), load("model").score_samples(trial))
    assert "does not apply to IsolationForest" in shell.error("evaluate model trial.csv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target days --task survival", "needs --event"),
        ("--target days --task causal", "needs --treatment"),
        ("--target days --event died --treatment treated", "--treatment does not apply"),
        ("--target days --event died --extra-trees", "--extra-trees does not apply"),
        ("--target days --event age", "event in y must be"),
        ("--target days --event days", "cannot be the target"),
        ("--target city --event died", "survival needs numbers"),
        ("--target days --task isolation", "takes no --target"),
        ("--task isolation --store trees", "--store does not apply"),
        ("--event died", "Missing option '--target'"),
    ],
)
def test_options_that_do_not_go_together(shell, trial, options, cause):
    assert cause in shell.error(f"{TRAIN} trial.csv {options}")
