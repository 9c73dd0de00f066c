import datetime
import gzip
import re
import threading
import unicodedata
from decimal import Decimal
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import daskforest


def training_rows(shell, arguments):
    """A fingerprint of the values that training saw, in their order, and the categories."""
    shell.train(arguments)
    fitted = daskforest.load("model").fitted_
    return fitted.sample_record.fingerprint, fitted.schema.categories


def csv(rows, **options):
    return rows.to_csv(index=False, **options)


def grouped(rows, marks):
    text = rows["size"].map("{:,.2f}".format, "ignore").str.translate(str.maketrans(",.", marks))
    return csv(rows.assign(size=text), sep=";")


SAME_TABLE = {
    "tabs": (lambda r: csv(r, sep="\t"), ""),
    "windows": (lambda r: "\ufeff" + csv(r, lineterminator="\r\n"), ""),
    "mixed line ends": (lambda r: csv(r).replace("no\n", "no\r\n"), ""),
    "all quoted": (lambda r: csv(r, quoting=1), ""),
    "spaces": (lambda r: csv(r).replace(",", ", "), ""),
    "blank lines": (lambda r: "\n" + csv(r).replace("no\n", "no\n  \n") + ",,,,\n,,,,\n\n", ""),
    "trailing separator": (lambda r: csv(r).replace("\n", ",\n"), ""),
    "separator after rows only": (lambda r: csv(r).replace("\n", ",\n").replace("y,\n", "y\n"), ""),
    "index without a name": (lambda r: r.to_csv(), ""),
    "capital names": (lambda r: csv(r.rename(columns=str.upper)), ""),
    "loose accents": (lambda r: unicodedata.normalize("NFD", csv(r)), ""),
    "unseen spaces": (lambda r: csv(r).replace("Rome", "\xa0Rome\u200b", 3), ""),
    "n/a": (lambda r: csv(r, na_rep="n/a"), ""),
    "spreadsheet error": (lambda r: csv(r, na_rep="#DIV/0!"), ""),
    "own missing mark": (lambda r: csv(r, na_rep="-999"), "--missing -999"),
    "own missing number": (lambda r: csv(r, na_rep="-200.0"), "--missing -200"),
    "own missing number, with a comma": (
        lambda r: csv(r, na_rep="-200,0", sep=";", decimal=","),
        "--missing -200",
    ),
    "lines to skip": (lambda r: "a,b,c,d,e\n\n" + csv(r), "--skip-rows 1"),
    "own separator": (lambda r: csv(r, sep="~"), "--separator ~"),
    "own dates": (lambda r: csv(r, date_format="%Y.%d.%m"), "--date-format %Y.%d.%m"),
    "saved index": (lambda r: r.rename_axis("Unnamed: 0").to_csv(), ""),
    "full-width digits": (lambda r: csv(r).replace("\n1", "\n１"), ""),
    "decimal commas": (lambda r: csv(r, sep=";", decimal=","), "--decimal ,"),
    "thousands": (lambda r: grouped(r, ",."), "--thousands ,"),
    "thousands points": (lambda r: grouped(r, ".,"), "--decimal , --thousands ."),
    "thousands spaces": (lambda r: grouped(r, "\xa0,"), "--decimal , --thousands ' '"),
    "day first": (lambda r: csv(r, date_format="%d/%m/%Y"), "--date-format %d/%m/%Y"),
    "cp1252": (lambda r: csv(r).encode("cp1252"), "--encoding cp1252"),
    "utf-16": (lambda r: csv(r, sep="\t").encode("utf-16"), "--encoding utf-16"),
}

# Only one reading fits each of these, and a note says which was taken.
NOTED = {
    "sep line": (lambda r: "sep=;\n" + csv(r, sep=";"), "above the column names"),
    "title": (lambda r: "Sales, by city\n\n" + csv(r, sep=";"), "above the column names"),
    "padded title": (lambda r: "Sales,,,,\n,,,,\n" + csv(r), "above the column names"),
    "comments": (lambda r: "# From: a, b\n# On: 1;2\n" + csv(r), "above the column names"),
    "fence": (lambda r: f"```csv\n{csv(r)}```\n", "above the column names"),
    "units": (lambda r: csv(r).replace("y\n", "y\nm2,pcs,,,\n", 1), "units"),
    "total": (lambda r: csv(r) + f"Total,{r['count'].sum()},,,\n", "a total"),
    "decimal commas": (SAME_TABLE["decimal commas"][0], "decimal comma"),
    "thousands": (SAME_TABLE["thousands"][0], "1,234.5"),
    "thousands points": (SAME_TABLE["thousands points"][0], "decimal comma"),
    "thousands spaces": (SAME_TABLE["thousands spaces"][0], "decimal comma"),
    "currency": (lambda r: csv(r.assign(size=r["size"].map("${}".format, "ignore"))), "$"),
    "day first": (SAME_TABLE["day first"][0], "%d/%m/%Y"),
    "month first": (lambda r: csv(r, date_format="%m/%d/%Y"), "%m/%d/%Y"),
    "month's name": (lambda r: csv(r, date_format="%d %b %Y"), "%d %b %Y"),
}

REFUSED = {
    "day or month first": (
        lambda r: csv(r.assign(day=r["count"].map(lambda n: f"01/0{n + 1}/2024"))),
        "'day' can be read in two ways.*--date-format",
    ),
    "thousands or decimals": (
        lambda r: csv(r.assign(size=[f"1,{100 + n}" for n in r.index]), sep=";"),
        "'size' can be read in two ways.*--decimal",
    ),
    "no separator fits": (lambda r: csv(r, sep="~"), "no column 'y'.*--separator"),
    "cp1252": (SAME_TABLE["cp1252"][0], "--encoding"),
    "late stray word": (lambda r: csv(r) + "about 3,1,Oslo,2024-01-01,no\n", "'about 3'"),
    "total or data": (lambda r: csv(r.iloc[:, ::-1]) + "Total,,,9,99\n", "sum of no column"),
    "cut short": (lambda r: csv(r) + "1,2", "line 122: Expected Number of Columns: 5 Found: 2"),
    "open quote": (lambda r: csv(r) + '1,2,Oslo,,"no\n1,2,Oslo,,no\n', "unterminated quote"),
    "repeated name": (lambda r: csv(r).replace("count", "size"), "2 columns named 'size'"),
    "header alone": (lambda r: csv(r[:0]), "no rows"),
    "empty": (lambda r: "", "is empty"),
}


def write(content):
    Path("saved.csv").write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("way", SAME_TABLE)
def test_csv_as_people_save_it(shell, rows, way):
    save, options = SAME_TABLE[way]
    write(save(rows))
    found = training_rows(shell, f"saved.csv --block-size 3kB {options}")
    assert found == training_rows(shell, "rows.parquet")


@pytest.mark.parametrize("way", NOTED)
def test_csv_with_one_reading_needs_no_option(shell, rows, way):
    save, note = NOTED[way]
    write(save(rows))
    expected = training_rows(shell, "rows.parquet")
    predicted = daskforest.load("model").predict_proba(rows)[:, 1]

    shell.run("predict model saved.csv --output out.csv --probabilities")
    assert_allclose(pd.read_csv("out.csv").probability_yes, predicted)
    assert note in shell.err
    assert training_rows(shell, "saved.csv --block-size 3kB") == expected
    assert note in shell.err


def test_other_columns_show_that_a_point_marks_thousands(shell, rows):
    rows["count"] = 1000 + 7 * rows.index
    rows.to_parquet("rows.parquet")
    counts = rows["count"].map("{:,}".format).str.replace(",", ".")
    write(csv(rows.assign(count=counts), sep=";", decimal=","))
    assert training_rows(shell, "saved.csv") == training_rows(shell, "rows.parquet")


def test_a_few_later_dates_are_read_as_in_training(shell, rows):
    write(csv(rows[["day"]].assign(y=rows.day.dt.month == 2), date_format="%d/%m/%Y"))
    shell.train("saved.csv")
    write("day\n12/02/2024\n02/01/2024\n")
    shell.run("predict model saved.csv --output out.csv")
    assert list(pd.read_csv("out.csv").prediction) == [True, False]


@pytest.mark.parametrize("model", ["model", "store"])
def test_options_given_in_training_hold_at_predict(shell, rows, model):
    rows["size"] = (1000 + rows["size"]).round()
    rows["count"] = rows["count"].astype("Int64").mask(rows.y == "no")
    sizes = rows["size"].map("{:,.0f}".format, "ignore").str.replace(",", ".")
    write(csv(rows.assign(size=sizes), na_rep="-999"))
    shell.train("saved.csv --missing -999 --thousands . --store store")
    shell.run(f"predict {model} saved.csv --output out.csv --probabilities")
    expected = daskforest.load("model").predict_proba(rows)[:, 1]
    assert_allclose(pd.read_csv("out.csv").probability_yes, expected)


def test_codes_stay_codes(shell, rows):
    tickets = [f"PC {n % 40}" if n % 3 == 0 else str(100 + n % 40) for n in rows.index]
    write(csv(rows.assign(ticket=tickets, y=["3.1", "3.10", "3.2"] * 40)))
    report = shell.train("saved.csv --block-size 1kB")
    assert report["columns"]["ticket"].startswith("category")
    assert report["classes"] == ["3.1", "3.10", "3.2"]


@pytest.mark.parametrize("data", ["saved.csv", "saved.parquet"])
def test_missing_number_is_no_label(shell, rows, data):
    rows["y"] = rows["count"].astype(float).mask(rows.index < 7, -200)
    write(csv(rows))
    rows.to_parquet("saved.parquet")
    report = shell.train(f"{data} --missing -200")
    assert (report["classes"], report["rows_without_label"]) == (list(range(9)), 7)


@pytest.mark.parametrize("way", REFUSED)
def test_doubtful_csv_is_refused_with_its_cause(shell, rows, way):
    save, message = REFUSED[way]
    write(save(rows))
    line = shell.error("train saved.csv --target y --output model --block-size 3kB")
    assert re.search(message, line), line


@pytest.mark.parametrize("note", ['"two\nlines, ""quoted""\n"', '5" pipe'])
def test_blocks_never_split_a_row(shell, rows, note):
    shell.train("rows.parquet")
    header, *lines = csv(rows[:9]).splitlines()
    write("\n".join([f"note,{header}", *(f"{note},{line}" for line in lines)]))
    for size in (55, 101):
        shell.run(f"predict model saved.csv --output out.parquet --keep note --block-size {size}")
        assert list(pd.read_parquet("out.parquet").note) == list(pd.read_csv("saved.csv").note)


@pytest.mark.parametrize("n_lines", [2, 3, 7])
def test_dialect_is_found_wherever_its_sample_ends(shell, rows, n_lines):
    write(csv(rows.assign(note="a, b;\n" * n_lines), sep=";"))
    assert training_rows(shell, "saved.csv --ignore note") == training_rows(shell, "rows.parquet")


def test_categories_that_look_alike_are_pointed_out(shell, rows):
    write(csv(rows).replace("Oslo", "OSLO", 1))
    shell.train("saved.csv")
    assert "both 'OSLO' and 'Oslo'" in shell.err
    write(csv(rows).replace("Oslo", "O’slo", 1).replace("Oslo", "O'slo"))
    shell.train("saved.csv")
    assert "O’slo" in shell.err


def test_folders_and_globs_are_read_in_natural_order(shell, rows):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    Path("parts/2.csv").write_text(csv(rows[:50]))
    Path("parts/10.csv.gz").write_bytes(gzip.compress(csv(rows.iloc[50:, ::-1], sep=";").encode()))
    expected = training_rows(shell, "rows.parquet")
    assert training_rows(shell, "parts") == training_rows(shell, "parts/*.csv*") == expected


def test_parquet_folders_name_columns(shell, rows):
    rows = rows[["size", "count", "day", "y", "city"]].sort_values("city")
    rows.to_parquet("whole.parquet")
    rows.to_parquet("by-city", partition_cols=["city"])
    assert training_rows(shell, "by-city") == training_rows(shell, "whole.parquet")


def test_parquet_types(shell, rows):
    typed = rows.assign(
        size=[None if pd.isna(size) else Decimal(str(size)) for size in rows["size"]],
        city=rows.city.astype("category"),
        day=rows.day.dt.date,
    )
    Path("parts").mkdir()
    typed[:0].to_parquet("empty.parquet")
    typed.to_parquet("typed.parquet", index=True)
    rows[:60].to_parquet("parts/0.parquet")
    rows[:0].to_parquet("parts/1.parquet")
    rows[60:].astype({"count": float}).to_parquet("parts/2.parquet")
    expected = training_rows(shell, "rows.parquet")
    assert training_rows(shell, "typed.parquet") == training_rows(shell, "parts") == expected
    assert shell.report("predict model empty.parquet --output out.parquet")["rows"] == 0

    rows.drop(columns="day").to_parquet("parts/3.parquet")
    assert "'day' is in only one of" in shell.error("train parts --target y --output new")


def test_saved_index_is_never_a_feature(shell, rows):
    rows = rows.sort_values("y", ignore_index=True)
    dd.from_pandas(rows, 2).to_parquet("by-dask")
    indexed = pa.Table.from_pandas(rows, preserve_index=True)
    notes = indexed.schema.metadata[b"pandas"].replace(b"__index_level_0__", b"row")
    renamed = indexed.rename_columns([*rows, "row"]).replace_schema_metadata({"pandas": notes})
    pq.write_table(renamed, "marked.parquet")
    rows.to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    for data in ("by-dask", "marked.parquet", "twice.csv"):
        assert list(shell.train(data)["columns"]) == ["size", "count", "city", "day"]


@pytest.mark.parametrize("data", ["saved.csv", "saved.parquet"])
@pytest.mark.parametrize(
    ("numbers", "are_row_numbers"),
    [
        (np.arange(1, 121), True),
        (np.arange(120) ** 2, True),
        (np.arange(120) * 7 % 120, True),
        (np.arange(120) % 60, False),
    ],
)
def test_row_numbers(shell, rows, data, numbers, are_row_numbers):
    rows = rows.assign(ID=numbers, rank=numbers)
    write(csv(rows))
    rows.to_parquet("saved.parquet", row_group_size=60)
    columns = shell.train(f"{data} --block-size 2kB")["columns"]
    assert ("ID" not in columns) == ("'ID' only numbers" in shell.err) == are_row_numbers
    assert "rank" in columns and ("'rank' may only number" in shell.err) == are_row_numbers
    assert "ID" in shell.train(f"{data} --include id")["columns"]


def test_folder_key_keeps_its_spelling(shell, rows):
    rows = rows.assign(zone=["007", "7", "A1"] * 40, y=["a", "b", "c"] * 40)
    rows[["zone", "count", "y"]].to_parquet("all", partition_cols=["zone"])
    shell.train("all --max-features none")
    rows[::3][["zone", "count"]].to_parquet("new", partition_cols=["zone"])
    shell.run("predict model new --output out.parquet --keep zone")
    assert pd.read_parquet("out.parquet").drop_duplicates().values.tolist() == [["007", "a"]]


def test_int96_beyond_the_range_of_nanoseconds(shell, rows):
    never = datetime.datetime(9999, 12, 31)
    days = pa.array([never, *rows.day[1:]], pa.timestamp("us"))
    table = pa.Table.from_pandas(rows.drop(columns="day")).append_column("day", days)
    pq.write_table(table, "plain.parquet")
    pq.write_table(table, "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert training_rows(shell, "spark.parquet") == training_rows(shell, "plain.parquet")
    shell.run("predict model spark.parquet --output out.parquet --keep day")
    assert pq.read_table("out.parquet")["day"][0].as_py() == never


@pytest.mark.parametrize("key", ["city", "count", "day"])
def test_parquet_partitioned_by_polars(shell, rows, key):
    rows = rows.assign(day=rows.day.dt.to_period("M").dt.start_time).sort_values(key, kind="stable")
    rows.to_parquet("whole.parquet")
    pl.from_pandas(rows).write_parquet("parts", partition_by=key)
    assert training_rows(shell, "parts") == training_rows(shell, "whole.parquet")


def test_column_has_another_type_in_each_file(shell, rows):
    rows.loc[80:, ["city", "day"]] = None
    rows.to_parquet("whole.parquet")
    Path("parts").mkdir()
    rows[:40].to_parquet("parts/0.parquet")
    rows[40:80].astype({"city": "category"}).to_parquet("parts/1.parquet")
    rows[80:].assign(city=np.nan, day=np.nan).to_parquet("parts/2.parquet")
    assert training_rows(shell, "parts") == training_rows(shell, "whole.parquet")


def test_ordered_categories_keep_their_order(shell, rows):
    order = ["Rome", "Zürich", "Oslo"]
    rows.assign(city=pd.Categorical(rows.city, order, ordered=True)).to_parquet("saved.parquet")
    assert training_rows(shell, "saved.parquet")[1][2].to_pylist() == order


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_string_view_is_kept(shell, rows, output):
    table = pa.Table.from_pandas(rows)
    table = table.set_column(2, "city", table["city"].cast(pa.string_view()))
    pq.write_table(table, "views.parquet")
    shell.train("views.parquet")
    shell.run(f"predict model views.parquet --output {output} --keep city")
    found = pd.read_csv(output) if "csv" in output else pd.read_parquet(output)
    assert list(found.city) == list(rows.city)


def test_bytes_are_text_as_labels_and_kept_as_they_are(shell, rows):
    keys = [bytes([255, n]) for n in rows.index]
    rows.assign(key=keys, y=rows.y.str.encode("ascii")).to_parquet("saved.parquet")
    assert shell.train("saved.parquet --ignore key")["classes"] == ["no", "yes"]
    shell.run("predict model saved.parquet --output out.parquet --keep key")
    assert list(pd.read_parquet("out.parquet").key) == keys


def test_urls(shell, rows):
    fsspec.filesystem("memory").put("rows.parquet", "/data/rows.parquet")
    expected = training_rows(shell, "rows.csv")
    assert training_rows(shell, "memory://data/rows.parquet") == expected
    handler = partial(SimpleHTTPRequestHandler, directory=shell.folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/rows.csv"
            assert training_rows(shell, url) == expected
        finally:
            server.shutdown()
