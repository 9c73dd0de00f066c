import gzip
import re
import threading
import unicodedata
from decimal import Decimal
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import fsspec
import pandas as pd
import pytest

import daskforest


def training_rows(shell, arguments):
    """A fingerprint of the values that training saw, in their order, and the levels."""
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
    "index without a name": (lambda r: r.to_csv(), ""),
    "capital names": (lambda r: csv(r.rename(columns=str.upper)), ""),
    "loose accents": (lambda r: unicodedata.normalize("NFD", csv(r)), ""),
    "unseen spaces": (lambda r: csv(r).replace("Rome", "\xa0Rome\u200b", 3), ""),
    "n/a": (lambda r: csv(r, na_rep="n/a"), ""),
    "spreadsheet error": (lambda r: csv(r, na_rep="#DIV/0!"), ""),
    "own missing mark": (lambda r: csv(r, na_rep="-999"), "--missing -999"),
    "title": (lambda r: "Sales, by city\n\n" + csv(r), "--skip-rows 1"),
    "decimal commas": (lambda r: csv(r, sep=";", decimal=","), "--decimal ,"),
    "thousands": (lambda r: grouped(r, ",."), "--thousands ,"),
    "thousands points": (lambda r: grouped(r, ".,"), "--decimal , --thousands ."),
    "thousands spaces": (lambda r: grouped(r, "\xa0,"), "--decimal , --thousands ' '"),
    "day first": (lambda r: csv(r, date_format="%d/%m/%Y"), "--date-format %d/%m/%Y"),
    "cp1252": (lambda r: csv(r).encode("cp1252"), "--encoding cp1252"),
    "utf-16": (lambda r: csv(r, sep="\t").encode("utf-16"), "--encoding utf-16"),
}

REFUSED = {
    "decimal commas": (SAME_TABLE["decimal commas"][0], "'size' holds numbers.*--decimal"),
    "thousands": (SAME_TABLE["thousands"][0], "'size' holds numbers.*--thousands"),
    "day first": (SAME_TABLE["day first"][0], "'day' holds datetimes.*--date-format"),
    "short years": (lambda r: csv(r, date_format="%d-%m-%y"), "--date-format"),
    "cp1252": (SAME_TABLE["cp1252"][0], "--encoding"),
    "title": (lambda r: "Sales,,,,\n" + csv(r), "no column 'y'.*--skip-rows"),
    "currency": (lambda r: csv(r.assign(size="$" + r["size"].astype(str))), r"'\$1"),
    "late stray word": (lambda r: csv(r) + "about 3,1,Oslo,2024-01-01,no\n", "'about 3'"),
    "total": (lambda r: csv(r.iloc[:, ::-1]) + "Total,,,99,999\n", "is a total"),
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


@pytest.mark.parametrize("way", REFUSED)
def test_doubtful_csv_is_refused_with_its_cause(shell, rows, way):
    save, message = REFUSED[way]
    write(save(rows))
    line = shell.error("train saved.csv --target y --output model --block-size 3kB")
    assert re.search(message, line), line


@pytest.mark.parametrize("note", ['"two\nlines, ""quoted""\n"', '5" pipe'])
def test_blocks_never_cut_a_row(shell, rows, note):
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


def test_levels_that_look_alike_are_pointed_out(shell, rows):
    write(csv(rows).replace("Oslo", "OSLO", 1))
    shell.train("saved.csv")
    assert "both 'OSLO' and 'Oslo'" in shell.err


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
