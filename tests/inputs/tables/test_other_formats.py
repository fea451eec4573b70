"""JSON, and the files of statistics packages."""

import gzip
import json
import struct
from pathlib import Path

import pandas as pd
import pytest

from tests.inputs.archives.pictures import SMALL, write_png
from tests.inputs.tables.reading import read, refused, saved, write

ROWS = {
    "id": ["007", "010", "011"],
    "size": [1.5, None, -2.25],
    "side": ["left", "right", None],
    "label": list("aba"),
}
FRAME = pd.DataFrame(ROWS)
LINES = FRAME.to_json(orient="records", lines=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cases.jsonl", LINES),
        ("cases.ndjson", LINES.replace("\n", "\r\n").rstrip()),
        ("cases.json", LINES.replace(',"size":null', "").replace(',"side":null', "")),
        ("cases.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("cases.json", FRAME.to_json(orient="records")),
        ("cases.json", FRAME.to_json(orient="records", indent=2)),
    ],
    ids=["lines", "crlf", "absent keys", "gzip", "records", "indented"],
)
def test_json(name, content):
    assert read(content, name) == ROWS


def test_json_lines_with_lists_and_a_key_that_comes_late():
    lines = [{"v": [0.5, 1], "n": 1}, {"v": [2.5, 3], "n": 2.5, "late": "NA"}]
    found = read("\n".join(map(json.dumps, lines)), "cases.jsonl")
    assert found == {"v[0]": [0.5, 2.5], "v[1]": [1, 3], "n": [1, 2.5], "late": [None, "NA"]}


def test_json_lines_as_the_label_sheet_of_a_table():
    assert read(FRAME.drop(columns="label"), label_file=write(LINES, "sheet.jsonl")) == ROWS


@pytest.mark.slow
def test_json_lines_as_the_label_sheet_of_images(client):
    for name in ("0.png", "1.png"):
        write_png(Path("images", name))
    sheet = write(
        '{"file_name":"1.png","label":"b"}\n{"file_name":"0.png","label":"a"}\n', "images/metadata.jsonl"
    )
    assert read(Path("images"), label_file=sheet, id="file_name", client=client, **SMALL)["label"] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_with_value_labels(version):
    labelled = FRAME.astype({"side": "category", "label": "category"})
    assert read(saved(labelled.to_stata, write_index=False, version=version), "cases.dta") == ROWS


def test_sas_transport():
    """Version 5, as SAS's technical paper TS-140 lays it out."""

    def header(name, numbers="0" * 30):
        return f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{numbers}  ".encode()

    def padded(content):
        return content + b" " * (-len(content) % 80)

    def variable(kind, number, name):
        return struct.pack(
            ">4h8s40s8s3h2s8s2hl52s",
            kind,
            0,
            8,
            number + 1,
            name.ljust(8),
            *[b" " * 40, b" " * 8],
            0,
            0,
            0,
            b"",
            b" " * 8,
            0,
            0,
            8 * number,
            b"",
        )

    day = "01JAN26:00:00:00"
    content = header("LIBRARY") + f"{'SAS':8}{'SAS':8}{'SASLIB':8}{'9.4':8}{'Linux':32}{day}{day:80}".encode()
    content += header("MEMBER", "000000000000000001600000000140") + header("DSCRPTR")
    content += f"{'SAS':8}{'CASES':8}{'SASDATA':8}{'9.4':8}{'Linux':32}{day}{day:80}".encode()
    content += header("NAMESTR", "0000000002" + "0" * 20) + padded(
        variable(1, 0, b"size") + variable(2, 1, b"label")
    )
    # IBM's floats for 1.5, missing and -2.25
    rows = [(b"\x41\x18", b"positive"), (b".", b"negative"), (b"\xc1\x24", b"positive")]
    content += header("OBS") + padded(b"".join(size.ljust(8, b"\0") + label for size, label in rows))
    assert len(pd.read_sas(path := write(content, "cases.xpt"))) == 3
    assert read(path) == {"size": ROWS["size"], "label": ["positive", "negative", "positive"]}


@pytest.mark.parametrize(
    ("name", "content", "program"),
    [
        ("cases.sav", b"$FL2@(#) SPSS DATA FILE".ljust(64) + b"\2" + bytes(200), "SPSS"),
        ("cases.zsav", b"$FL3@(#) SPSS DATA FILE".ljust(64) + b"\2" + bytes(200), "SPSS"),
        ("cases.rds", gzip.compress(b"X\n\0\0\0\3\0\4\3\1\0\3\5\0" + bytes(200), mtime=0), r"\bR\b"),
        ("cases.RData", gzip.compress(b"RDX3\nX\n\0\0\0\3\0\4\3\1" + bytes(200), mtime=0), r"\bR\b"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_files_of_spss_and_r_are_named_with_what_to_do(name, content, program):
    with refused(name, program, "(?i)csv|parquet"):
        read(content, name)
