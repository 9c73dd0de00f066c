"""Spark MLlib, H2O and daskforest on the same cores: 1M x 28, 8 trees of depth 20.

python benchmarks/jvm_peers.py PEER_PYTHON [--cores 2] [--quick]

PEER_PYTHON is a Python with pyspark, h2o, pandas and pyarrow; both peers need Java. Each contender
has the rows in its own memory, and has fitted a small forest, before the clock starts.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd
import pyarrow.csv

N_FEATURES, N_TREES, DEPTH, N_TEST_ROWS = 28, 8, 20, 20_000
FEATURES = [f"x{at}" for at in range(N_FEATURES)]


def timed(fit):
    fit(n_trees=1, depth=4)  # starting up and compiling are not timed
    start = time.perf_counter()
    model = fit(n_trees=N_TREES, depth=DEPTH)
    return model, time.perf_counter() - start


def spark(cores):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.ml.classification import RandomForestClassifier
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
    }
    with SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate() as run:
        assemble = VectorAssembler(inputCols=FEATURES, outputCol="features").transform
        train, test = (
            assemble(run.read.parquet(f"{part}.parquet")).select("features", "y")
            for part in ("train", "test")
        )
        train = train.repartition(cores).cache()
        train.count()
        model, seconds = timed(
            lambda n_trees, depth: RandomForestClassifier(
                labelCol="y", numTrees=n_trees, maxDepth=depth, featureSubsetStrategy="5", seed=0
            ).fit(train)
        )
        accuracy = model.transform(test).filter("prediction = y").count() / test.count()
        return f"Spark MLlib {run.version} (32 bins)", seconds, accuracy


def h2o(cores):
    os.environ["DO_NOT_TRACK"] = "1"
    import h2o
    from h2o.estimators import H2ORandomForestEstimator

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Started here and not by h2o.init: given a list of its members, H2O looks for no others.
    Path("members").write_text(f"127.0.0.1:{port}\n")
    jar = Path(h2o.__file__).parent / "backend" / "bin" / "h2o.jar"
    java = ["java", "-Xmx8g", "-Dsys.ai.h2o.telemetry.disabled=true", "-jar", jar]
    place = f"-ip 127.0.0.1 -web_ip 127.0.0.1 -port {port} -flatfile members -ice_root ice"
    command = [*java, *place.split(), "-nthreads", str(cores)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout if "Cloud of size 1" in line)
            threading.Thread(target=server.stdout.read, daemon=True).start()
            h2o.connect(ip="127.0.0.1", port=port, verbose=False)
            h2o.no_progress()
            train, test = (
                h2o.import_file(os.path.abspath(f"{part}.csv"), col_types={"y": "enum"})
                for part in ("train", "test")
            )

            def fit(n_trees, depth):
                model = H2ORandomForestEstimator(ntrees=n_trees, max_depth=depth, mtries=5, seed=0)
                model.train(FEATURES, "y", train)
                return model

            model, seconds = timed(fit)
            shares = model.predict(test)["p1"]
            accuracy = ((shares > 0.5) == (test["y"] == "1")).mean()[0]
            h2o.connection().close()
            return f"H2O {h2o.__version__} (adaptive bins)", seconds, accuracy
        finally:
            server.terminate()


def ours(cores, plan):
    import dask
    import dask.array as da
    from cluster import local_cluster
    from distributed import wait

    from daskforest import RandomForestClassifier

    train, test = pd.read_parquet("train.parquet"), pd.read_parquet("test.parquet")
    X, y = train[FEATURES].to_numpy(), train["y"].to_numpy()
    # A task may hold only a part of the table, which forces the sharded plan.
    memory = {"daskforest.task-memory": X.nbytes // 8 if plan == "sharded" else None}
    with local_cluster(cores) as cluster, cluster.get_client(), dask.config.set(memory):
        rows = -(-len(y) // 8)
        X, y = dask.persist(da.from_array(X, (rows, -1)), da.from_array(y, rows))
        wait([X, y])

        def fit(n_trees, depth):
            n_trees = max(n_trees, cores)  # so that every worker loads its kernels
            return RandomForestClassifier(n_trees, max_depth=depth, random_state=0).fit(X, y)

        model, seconds = timed(fit)
        assert model.plan_.kind == plan
        accuracy = model.score(test[FEATURES].to_numpy(), test["y"])
    return f"daskforest, {plan} (exact)", seconds, accuracy


def main(peer_python, cores, n_rows):
    from cluster import print_table, two_classes

    X, y = two_classes(n_rows + N_TEST_ROWS, N_FEATURES)
    table = pd.DataFrame(X, columns=FEATURES).assign(y=y)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, part in {"train": table[:n_rows], "test": table[n_rows:]}.items():
            part.to_parquet(f"{name}.parquet", index=False)
            pyarrow.csv.write_csv(
                pyarrow.Table.from_pandas(part, preserve_index=False), f"{name}.csv"
            )
        results = [ours(cores, "replicated"), ours(cores, "sharded")]
        for peer in PEERS:
            command = [peer_python, __file__, peer_python, "--cores", str(cores), "--only", peer]
            subprocess.run(command, check=True, stdout=sys.stderr)
            results.append(json.loads(Path("result.json").read_text()))
    title = f"{n_rows:,} x {N_FEATURES}, {N_TREES} trees of depth {DEPTH}, {cores} cores"
    rows = [[name, f"{seconds:.1f}", f"{accuracy:.3f}"] for name, seconds, accuracy in results]
    print_table([title, "Fit (s)", "Held-out accuracy"], rows)


PEERS = {"spark": spark, "h2o": h2o}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", type=os.path.abspath)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    parser.add_argument("--only", choices=PEERS, help=argparse.SUPPRESS)  # in the peer's Python
    options = parser.parse_args()
    if options.only:
        Path("result.json").write_text(json.dumps(PEERS[options.only](options.cores)))
    else:
        main(options.peer_python, options.cores, 10_000 if options.quick else 1_000_000)
