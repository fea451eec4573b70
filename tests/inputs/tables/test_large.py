"""What first shows far into a file, after any sample and any first block."""

import gzip
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse

import distclass
from tests.inputs.tables.reading import ANY_WARNING, csv, predict, read, refused, saved, warned, write
from tests.samples import cases

pytestmark = ANY_WARNING
slow = pytest.mark.slow
LATE = 10_500


def frame_of(data, **options):
    distclass.ingest(data, "store", overwrite=True, **options)
    return distclass.read("store")


def test_a_column_that_is_empty_at_first_is_kept():
    late = {"number": [None] * LATE + [1.5, 2.5], "word": [None] * LATE + ["x", "y"]}
    found = read(csv(a=[0.5] * (LATE + 2), **late))
    assert (found["number"], found["word"]) == (late["number"], late["word"])


def test_a_column_that_only_begins_as_a_counter_is_kept():
    assert read(csv(a=[0.5] * 2 * LATE, step=[*range(LATE)] * 2)).names == ["a", "step"]


@pytest.mark.parametrize(
    ("last", "needs"),
    [
        ("1,5;oops;c0", ["'b'", "'oops'"]),
        ("1.234;1;c0", ["'1.234'"]),
        ("12%;1;c0", ["'a'"]),
        ("a;b;label", ["header"]),
        ("1,5;1", []),
    ],
)
def test_a_late_fault_is_refused_with_its_row(last, needs):
    with refused("row 10,?501|line 10,?502", *needs):
        read("a;b;label\n" + "0,37;3;c1\n" * LATE + last)


def test_late_numbers_do_not_become_categories():
    with refused("'b'", "'pending'"):
        read(csv(a=[0.5] * (LATE + 50), b=["pending"] * LATE + list(range(50))))


def test_late_codes_gaps_and_a_label_that_is_no_number():
    text = "a,b,label\n" + "0.25,1,1\n" * LATE + "UNK,-999.0,x\n\n,,\nNone,2.5,-999\n"
    found = read(text, missing="UNK,-999")
    assert [found[name][-3:] for name in ("a", "b", "label")] == [
        [0.25, None, None],
        [1, None, 2.5],
        ["1", "x", None],
    ]


def test_a_column_that_comes_in_a_late_part_is_named():
    write(pd.DataFrame({"a": np.arange(LATE) / 7}).to_parquet(), "lake/0.parquet")
    write(pd.DataFrame({"a": [0.5], "extra": [1]}).to_parquet(), "lake/1.parquet")
    with warned("'extra'"):
        read(Path("lake"))


@slow
@pytest.mark.parametrize("form", ["utf-8", "utf-16", "cp1252", "german", "gzip", "parts", "parquet"])
def test_a_table_of_over_20_mb(form, client):
    """Cells with line ends cross every block. A fraction, a category, a class and an accent come in the last row."""
    rows = 120_000
    random = np.random.default_rng(0)
    words = [f'w{number}\n"x;,' + "😀" * 9 * form.startswith("utf") + "." * 170 + "z" for number in range(5)]
    table = pd.DataFrame(
        {
            "id": [f"{row:06}" for row in range(rows, 0, -1)],
            "label": ["1", "2"] * (rows // 2),
            "a": random.integers(10**6, size=rows) / 8,
            "count": random.integers(99, size=rows).astype(object),
            "word": np.repeat(words, rows // 5),
        }
    )
    table.loc[rows - 1, ["label", "count", "word"]] = ["x", 0.5, "bénin"]
    table["count"] = table["count"].astype(float)
    style = {"index": False, "float_format": "%.10g"} | (
        {"sep": ";", "decimal": ","} if form == "german" else {}
    )
    if form == "parquet":
        table.to_parquet("data", row_group_size=50_000, compression=None, use_dictionary=False)
    elif form == "parts":
        for start in range(0, rows, 50_000):
            write(table[start : start + 50_000].to_csv(**style), f"data/part-{start}.csv")
    else:
        content = table.to_csv(**style).encode(form if form in ("utf-16", "cp1252") else "utf-8")
        write(gzip.compress(content, 1) if form == "gzip" else content, "data")
    found = frame_of("data", client=client)
    assert list(found["word"].cat.categories) == [*words, "bénin"]
    pd.testing.assert_frame_equal(found.astype({"word": str}), table, check_dtype=False)


@slow
def test_a_stray_word_after_20_mb(client):
    with refused("row 1,?200,?001", "'b'", "'oops'"):
        read("a,b,label\n" + "0.123456,0.654321,x\n" * 1_200_000 + "1,oops,y\n", client=client)


@slow
@pytest.mark.parametrize("form", ["npy", "npz", "sparse", "svm", "arff"])
def test_an_array_of_many_blocks(form, client):
    X = np.tile(np.random.default_rng(0).integers(-1, 2, (7, 40)) / 4, (10_000, 1))
    X[:-1, -1], X[-1, -1] = 0, 9
    if form in ("svm", "arff"):
        start, mark = (1, ":") if form == "svm" else (0, " ")
        cells = [[f"{at + start}{mark}{row[at]}" for at in np.flatnonzero(row)] for row in [*X[:7], X[-1]]]
        lines = [f"1 {' '.join(row)}\n" if form == "svm" else f"{{{','.join(row)}}}\n" for row in cells]
        head = "".join(f"@attribute c{at} real\n" for at in range(40)) + "@attribute c {a,b}\n@data\n"
        data = write(head * (form == "arff") + "".join((lines[:7] * 10_000)[:-1] + lines[7:]), f"x.{form}")
    elif form == "sparse":
        data = sparse.csr_matrix(X)
    else:
        data = write(
            saved(np.save, np.asfortranarray(X)) if form == "npy" else saved(np.savez, X=X), f"x.{form}"
        )
    np.testing.assert_array_equal(frame_of(data, client=client).iloc[:, -40:], X)


@slow
def test_a_large_lake_is_scored_as_its_rows_are(cases_model, two_workers):
    expected = predict(cases_model, table := cases(seed=1))["p"]
    for number in range(3):
        many = pd.concat([table] * 500).assign(id=np.arange(45_000) + 45_000 * number)
        write(many.to_parquet(index=False, row_group_size=20_000), f"lake/part-{number}.parquet")
    distclass.predict(cases_model, "lake", "out", client=two_workers)
    found = distclass.read("out")
    np.testing.assert_array_equal(found["id"], np.arange(135_000))
    np.testing.assert_allclose(found["p_a"], np.tile(expected, 1500), atol=1e-4)


@slow
def test_a_table_that_only_the_client_sees(cases_model, two_workers):
    table = pd.concat([cases(seed=1)] * 700).assign(id=range(63_000))
    table.to_parquet(
        url := f"memory://{uuid.uuid4().hex}.parquet", index=False, use_dictionary=False, compression=None
    )
    distclass.predict(cases_model, url, "out", client=two_workers)
    np.testing.assert_array_equal(distclass.read("out")["id"], table["id"])


@slow
def test_an_endless_line_is_refused():
    with refused("cases.csv"):
        read("a," * 17_000_000)


@slow
def test_a_wide_file_of_13_mb_takes_under_1_gb():
    rows = np.random.default_rng(0).integers(10, 99, (30, 150_000))
    np.savetxt("wide.csv", rows, "%d", ",", header=",".join(f"g{at}" for at in range(150_000)), comments="")
    with subprocess.Popen(
        [sys.executable, "-m", "distclass", "ingest", "wide.csv", "store", "--quiet"]
    ) as job:
        while job.poll() is None:
            with suppress(psutil.Error):
                if psutil.Process(job.pid).memory_info().rss > 10**9:
                    job.kill()
            time.sleep(0.02)
    assert job.returncode == 0
    np.testing.assert_array_equal(distclass.read("store").drop(columns="id"), rows)


@slow
def test_decimal_commas_in_blocks_that_are_numbers_and_blocks_that_are_text():
    rows = "0,25;1500;" + "x" * 100 + "\n"
    text = "a;b;label\n" + rows * 100_000
    found = frame_of(write(text + "UNK;2,5;y\n1,5;7;y\n"), missing="UNK")
    np.testing.assert_array_equal(found[["a", "b"]][-3:], [[0.25, 1500], [np.nan, 2.5], [1.5, 7]])
    with refused("row 100,?001", "'1.234'"):
        read(text + "0,5;1.234;y\n")
