"""Unicode is read, Windows-1252 is read with a warning, and all else needs --encoding."""

import codecs
import gzip
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.inputs.tables.reading import NO_WARNING, csv, read, refused, warned, write

pytestmark = NO_WARNING

WESTERN = ["é", "€", "µm", "°C", "bénin", "Größe", "±", "½", "Ærø", "“a”", "–", "ÉÉ", "5€", "™", "²", "œ"]
OTHER = ["ł", "男", "良性", "доброкач", "α", "≥", "−", "😀", "שלום", "한국", "ğ"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
FORMATS = {
    "x.csv": "a,label\n1.5,x\n2.5,{}\n",
    "x.arff": "@relation r\n@attribute a real\n@attribute label string\n@data\n1.5,x\n2.5,{}\n",
    "x.svm": "x 1:1.5\n{} 1:2.5\n",
}


def table(labels, separator=","):
    return csv(separator, a=[0.5] * len(labels), label=labels)


@pytest.mark.parametrize("encoding", UNICODE)
def test_any_form_of_unicode(encoding):
    assert read(table(WESTERN + OTHER).encode(encoding))["label"] == WESTERN + OTHER
    assert read(gzip.compress("a,b\n1,€".encode(encoding))) == {"a": [1], "b": ["€"]}
    assert read("kind\nØ".encode(encoding)) == {"kind": ["Ø"]}


@pytest.mark.slow
@settings(max_examples=120)
@given(st.data(), st.sampled_from([*UNICODE, *["cp1252"] * 8]), st.sampled_from(",;\t"))
def test_a_few_words_after_any_amount_of_ascii(data, encoding, separator):
    words = st.sampled_from(WESTERN if encoding == "cp1252" else WESTERN + OTHER)
    labels = ["coding: latin-1"] + ["left"] * data.draw(st.sampled_from([0, 1, 20, 9000]))
    labels += data.draw(st.lists(words, min_size=1, max_size=6))
    content = table(labels, separator).encode(encoding)
    if encoding == "cp1252":
        with warned("--encoding"):
            assert read(content)["label"] == labels
    else:
        assert read(content)["label"] == labels


@pytest.mark.parametrize(
    "labels",
    [
        WESTERN,
        ["left"] * 9000 + ["bénin"],
        # These are partly UTF-8 by chance.
        *(["bénin", word] for word in ["„sehr groß“", "«\xa0café\xa0»", "Ø\xa05", "NESTLÉ®"]),
    ],
)
def test_windows_1252(labels):
    with warned("1252", "--encoding"):
        assert read(table(labels).encode("cp1252"))["label"] == labels


@pytest.mark.parametrize("name", FORMATS)
def test_windows_1252_in_each_format(name):
    with warned(name, "--encoding"):
        assert read(FORMATS[name].format("€").encode("cp1252"), name)["label"] == ["x", "€"]


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (b"a,label\n1,\x81\n", None),
        ("a,label\n1,x\n".encode("utf-16")[:-1], None),
        (codecs.BOM_UTF8 + b"a,label\n1,\xe9\n", None),
        (table(["é"] + ["left"] * 9000).encode() + b"2,b\xe9nin\n", None),
        (b"a,label\n1,\xe9\n", "utf-8"),
        (b"a,label\n1,x\n", "utf-16"),
    ],
    ids=range(6),
)
def test_a_failure_names_the_option(content, encoding):
    with refused("cases.csv", "--encoding"):
        read(content, encoding=encoding)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("encoding", "mark", "word"),
    [
        ("cp1250", b"", "łagodny"),
        ("shift_jis", b"", "良性"),
        ("cp1252", codecs.BOM_UTF8, "Ã©"),
        ("utf-8", codecs.BOM_UTF8, "é"),
        ("utf-16-be", codecs.BOM_UTF16_BE, "é"),
    ],
)
def test_a_given_encoding(name, encoding, mark, word):
    found = read(mark + FORMATS[name].format(word).encode(encoding), "unnamed", encoding=encoding)
    assert found == {"1" if name == "x.svm" else "a": [1.5, 2.5], "label": ["x", word]}


def test_a_given_encoding_holds_for_parts_and_the_label_sheet():
    for number, word in enumerate(["żółty", "łysy"]):
        write(f"id,side\n{number},{word}\n".encode("cp1250"), f"parts/{number}.csv")
    sheet = write("id,label\n0,łagodny\n1,złośliwy\n".encode("cp1250"), "sheet.csv")
    found = read(Path("parts"), label_file=sheet, encoding="cp1250")
    assert found == {"side": ["żółty", "łysy"], "label": ["łagodny", "złośliwy"]}


@pytest.mark.parametrize("encoding", ["klingon", "base64", "rot13", "idna", "undefined"])
def test_what_is_no_text_encoding(encoding):
    with refused("--encoding", encoding):
        read("a,label\n1,x\n", encoding=encoding)
