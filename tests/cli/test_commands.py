import json
import signal
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.cli import predicting, training


@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet"])
def test_train_grows_the_forest_that_the_library_does(shell, rows, data):
    report = shell.train(f"{data} --n-estimators 30 --max-features 0.5 --block-size 1kB")
    expected = RandomForestClassifier(30, max_features=0.5, oob_score=True, random_state=0)
    expected.fit(rows.drop(columns="y"), rows.y)

    assert daskforest.load("model").forest_.trees == expected.forest_.trees
    assert report["out_of_bag_accuracy"] == expected.oob_score_
    assert "inferred classification" in shell.err
    assert report["columns"] == {
        "size": "number",
        "count": "number",
        "city": "category of 3 values",
        "day": "datetime",
    }
    ranked = pd.Series(expected.feature_importances_, expected.feature_names_in_).nlargest(4)
    assert list(report["top_features"].items()) == list(ranked.items())
    assert shell.report("describe model").items() <= report.items()
    assert "classes: no, yes\n" in shell.run("describe model")


@pytest.mark.parametrize(("target", "score"), [("y", "accuracy: "), ("size", "r2: ")])
def test_each_command_with_no_optional_flag(shell, rows, target, score):
    assert "trees: 100\n" in shell.run(f"train rows.csv --target {target} --output model")
    assert f"target: {target}\n" in shell.run("describe model")
    assert shell.run("predict model rows.csv --output out.csv") == "rows: 120\noutput: out.csv\n"
    labelled = rows.dropna(subset=target)
    expected = daskforest.load("model").score(labelled, labelled[target])
    assert f"{score}{expected:.4g}\n" in shell.run("evaluate model rows.csv")


def test_a_store_serves_as_a_model_and_resumes(shell, rows):
    expected = shell.train("rows.csv")
    command = "train rows.csv --target y --store 2024 --seed 0 --n-estimators 5"
    assert shell.report(command)["nodes"] == expected["nodes"]
    written = {path: path.stat().st_mtime_ns for path in Path("2024").rglob("*") if path.is_file()}
    shell.report(f"{command} --output copy")
    assert sum(path.stat().st_mtime_ns != time for path, time in written.items()) <= 1  # the index
    assert daskforest.load("copy").forest_.trees == daskforest.load("model").forest_.trees

    def use(model):
        shell.run(f"predict {model} rows.csv --output out.csv --probabilities")
        described = shell.report(f"describe {model}")["top_features"]
        return Path("out.csv").read_text(), shell.report(f"evaluate {model} rows.csv"), described

    assert use("2024") == use("model")
    assert "2024" in shell.error(f"{command} --max-depth 2")


def test_waiting_for_workers_ends(shell, rows, shared_cluster):
    where = f"--scheduler {shared_cluster.scheduler_address} --wait-for-workers 9"
    command = f"train rows.csv --target y --output model {where} --worker-timeout 0.1s"
    assert "2/9 workers" in shell.error(command)


def test_columns_can_have_other_roles(shell, rows):
    rows.assign(w=rows["count"] + 1).to_csv("rows.csv", index=False)
    shell.train("rows.csv --weights w --groups day --ignore size --categorical count")
    X = rows[["count", "city"]].astype(str)
    expected = RandomForestClassifier(5, random_state=0)
    expected.fit(X, rows.y, rows["count"] + 1, groups=rows.day)
    assert daskforest.load("model").forest_.trees == expected.forest_.trees


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["0", "1.0", "7"], "", [0, 1, 7]),
        (["01", "02"], "", ["01", "02"]),
        (["True", "false"], "", [False, True]),
        (["0.5", "1"], "", None),
        (range(100), "", None),
        (range(40), "--task classification", list(range(40))),
        (["0", "1"], "--task regression", None),
    ],
)
def test_task_is_inferred_or_given(shell, rows, labels, options, classes):
    rows.assign(y=np.resize(labels, len(rows))).to_csv("rows.csv", index=False)
    assert repr(shell.train(f"rows.csv {options}")["classes"]) == repr(classes)
    assert shell.report("evaluate model rows.csv").get("accuracy", 1) > 0.5


def test_rows_without_a_label_are_counted(shell, rows):
    rows.assign(y=rows.y.mask(rows.index < 7)).to_csv("rows.csv", index=False)
    for report in (shell.train("rows.csv"), shell.report("evaluate model rows.csv")):
        assert (report["rows"], report["rows_without_label"]) == (113, 7)


def test_every_parameter_of_the_estimators_is_an_option(shell, rows):
    text = shell.run("train --help-all")
    for name in RandomForestClassifier().get_params() | RandomForestRegressor().get_params():
        assert f"--{name.replace('_', '-')}" in text
    shell.train("""rows.csv --class-weight '{"no": 2, "yes": 1}' --bootstrap false""")
    assert daskforest.load("model").class_weight == {"no": 2, "yes": 1}
    words = "--max-samples balanced --min-samples-split auto --oob-score roc_auc --date-parts false"
    report = shell.train(f"rows.csv {words} --categorical-features [1] --categorical city")
    assert report["parameters"]["categorical_features"] == [1, "city"]
    assert report["out_of_bag_roc_auc"] == daskforest.load("model").oob_score_
    assert shell.train("rows.csv --target count --task regression --extra-trees")["estimator"] == (
        "ExtraTreesRegressor"
    )


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_predictions_come_in_row_order_beside_kept_columns(shell, rows, output):
    shell.train("rows.parquet")
    new = rows.drop(columns="y").assign(id=[f"{n:04}" for n in range(len(rows))]).iloc[:, ::-1]
    new.to_csv("new.csv", index=False)
    options = "--probabilities --keep id --keep city --block-size 300"
    assert shell.report(f"predict model new.csv --output {output} {options}")["rows"] == 120

    found = pd.read_csv(output, dtype={"id": str}) if "csv" in output else pd.read_parquet(output)
    model = daskforest.load("model")
    assert list(found) == ["id", "city", "prediction", "probability_no", "probability_yes"]
    assert_array_equal(found[["id", "city"]], new[["id", "city"]])
    assert_array_equal(found.prediction, model.predict(new))
    assert_allclose(found.iloc[:, 3:], model.predict_proba(new))


def test_text_in_csv_output_is_no_formula(shell, rows):
    notes = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =1", "\tx", "-2.5", "plain"]
    rows.assign(y=rows.y.replace("no", "=no"), **{"=note": notes * 15}).to_parquet("rows.parquet")
    shell.train("rows.parquet --ignore =note")
    shell.run("predict model rows.parquet --output out.csv --keep =note")
    found = pd.read_csv("out.csv")
    assert list(found["'=note"][:8]) == [f"'{note}" for note in notes[:6]] + notes[6:]
    assert set(found.prediction) == {"'=no", "yes"}


def test_model_from_the_library_gets_categories_as_it_knows_them(shell, rows):
    X = pd.DataFrame({"city": " " + rows.city, "count": rows["count"].astype("category")})
    X["big"], X["wait"] = rows["size"] > 2000, rows.day - rows.day.min()
    model = RandomForestClassifier(5, random_state=0).fit(X, rows.y)
    daskforest.save(model, "model")
    new = X.assign(city=rows.city.replace("Oslo", "Bern"), count=rows["count"].astype(float))
    new.to_csv("new.csv", index=False)

    shell.run("predict model new.csv --output out.csv --probabilities")

    expected = model.predict_proba(X.assign(city=X.city.replace(" Oslo", None)))
    assert_allclose(pd.read_csv("out.csv").iloc[:, 1:], expected)
    assert f"'city = Bern': {(rows.city == 'Oslo').sum()}" in shell.err


def test_model_without_names_takes_columns_in_order(shell, rows):
    X, y = rows[["size", "count"]], rows[["count", "count"]].to_numpy() * [1, 2]
    model = RandomForestRegressor(3, random_state=0).fit(X.to_numpy(), y)
    daskforest.save(model, "model")
    X.to_csv("named.csv", index=False)
    X.to_csv("bare.csv", index=False, header=False)
    shell.run("predict model named.csv --output out.csv")
    assert_allclose(pd.read_csv("out.csv")[["prediction_0", "prediction_1"]], model.predict(X))
    assert "line of column names" in shell.error("predict model bare.csv --output out.csv")
    assert "just its 2 features" in shell.error("predict model rows.csv --output out.csv")


def test_evaluate_gives_scikit_learns_scores(shell, rows):
    rows[:60].to_parquet("half.parquet")
    shell.train("half.parquet")
    model, found = (
        daskforest.load("model"),
        shell.report("evaluate model rows.csv --block-size 500"),
    )
    predicted, shares = model.predict(rows), model.predict_proba(rows)
    assert_allclose(
        [found["accuracy"], found["balanced_accuracy"], found["brier_score"]],
        [
            metrics.accuracy_score(rows.y, predicted),
            metrics.balanced_accuracy_score(rows.y, predicted),
            metrics.brier_score_loss(rows.y, shares, scale_by_half=False),
        ],
    )
    shell.train("half.parquet --target count --task regression")
    found = shell.report("evaluate model rows.csv --block-size 500")
    pair = rows["count"], daskforest.load("model").predict(rows)
    scorers = metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error
    assert_allclose([found["r2"], found["rmse"], found["mae"]], [s(*pair) for s in scorers])


@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet"])
def test_on_a_cluster(shell, rows, shared_cluster, data):
    def work(where):
        shell.train(f"{data} --block-size 1kB {where}")
        shell.run(f"predict model {data} --output out.csv --keep day --block-size 1kB {where}")
        return daskforest.load("model").forest_.trees, Path("out.csv").read_text()

    Path("scheduler.json").write_text(json.dumps({"address": shared_cluster.scheduler_address}))
    seen_before = shared_cluster.scheduler.n_tasks
    remote = work("--scheduler-file scheduler.json --wait-for-workers 2")
    assert shared_cluster.scheduler.n_tasks > seen_before
    assert remote == work("")


def test_table_too_large_for_memory_goes_where_it_can_spill(shell, rows, monkeypatch):
    shell.train("rows.csv")
    expected = daskforest.load("model").forest_.trees
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    monkeypatch.setattr(training, "SURELY_FITS", 0)
    with dask.config.set({"daskforest.task-memory": "2kB"}):
        assert shell.train("rows.csv --block-size 1kB")["plan"].startswith("sharded")
    assert "will spill" in shell.err
    assert daskforest.load("model").forest_.trees == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train rows.csv --output new --target cuont", "did you mean 'count'?"),
        ("train rows.csv --output new --target y --ignore qqq", "its columns are 'size', "),
        ("train rows.csv --output new --target y --n-estimator 3", "--n-estimators"),
        ("train rows.csv --output new --target y --max-depth 0", "'max_depth' parameter"),
        ("train rows.csv --output new --target y --quantiles true", "not apply to classification"),
        ("train rows.csv --output new --target y --task regression", "regression needs numbers"),
        ("train rows.csv --output new --target y --tls-key model", "need --scheduler"),
        ("train rows.csv --output rows.csv --target y", "is a file of DATA"),
        ("train rows.csv --output absent/new --target y", "folder does not exist"),
        ("train absent*.csv --output new --target y", "no file found at absent*.csv"),
        ("train rows.csv --target y", "Missing option '--output'"),
        ("predict model rows.csv --output rows.csv", "is a file of DATA"),
        ("predict model rows.csv --output out.xlsx", ".csv or .parquet"),
        ("predict model bad.csv --output out.csv --block-size 300", "'many' is not of the form"),
        ("predict rows.csv model --output out.csv", "is neither Parquet nor"),
        ("describe rows.csv", "not a daskforest model"),
        ("describe absent", "No such file"),
    ],
)
def test_errors_are_one_line_and_leave_no_output(shell, rows, command, message):
    if "model" in command:
        shell.train("rows.parquet")
    Path("bad.csv").write_text(Path("rows.csv").read_text() + "1,many,Oslo,2024-01-01,no\n")
    assert message in shell.error(command)


def test_job_that_is_ended_leaves_no_output(shell, rows, monkeypatch):
    shell.train("rows.parquet")
    monkeypatch.setattr(predicting, "_columns", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert "interrupted" in shell.error("predict model rows.csv --output out.csv")


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "daskforest", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "Usage: daskforest" in run.stdout and "click" in imported
    assert not imported & {"numba", "sklearn", "numpy", "dask"}
