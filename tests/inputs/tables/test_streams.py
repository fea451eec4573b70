import codecs
import gzip
import warnings

import charset_normalizer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distclass.errors import DistclassWarning, InputError
from distclass.inputs.tables import streams
from distclass.inputs.tables.streams import open_text
from distclass.messages import gathering
from distclass.store.location import Location

pytestmark = pytest.mark.filterwarnings("error::distclass.errors.DistclassWarning")
seeded = settings(derandomize=True, deadline=None, max_examples=150)

PLAIN = ["1", "0.5", "-2.25", "", "NA", "left", '"b"', "size_mm", "coding: latin-1"]
WESTERN = ["é", "€", "µm", "°C", "bénin", "Größe", "±", "½", "Ærø", "“a”", "–", "ÉÉ", "5€", "™", "²", "œ"]
OTHER = ["ł", "男", "良性", "доброкач", "α", "≥", "−", "😀", "שלום", "한국", "ğ", "e\u0301"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
FILLER = "0.5,left\n"
FORMATS = {
    "x.csv": "a,label\n1.5,x\n2.5,{}\n",
    "x.arff": "@relation r\n@attribute a real\n@attribute label string\n@data\n1.5,x\n2.5,{}\n",
    "x.svm": "x 1:1.5\n{} 1:2.5\n",
}


def text_of(content, encoding=None):
    location = Location.of("memory://streams/file")
    location.write_bytes(content)
    with gathering(), open_text(location, encoding) as text:
        return text.read()


@st.composite
def tables(draw, words):
    """A small table with at least one of the words, after any amount of ASCII."""
    rows = draw(st.lists(st.lists(st.sampled_from(PLAIN * 3 + words), min_size=1, max_size=4), max_size=8))
    rows.insert(draw(st.integers(0, len(rows))), ["a", draw(st.sampled_from(words))])
    table = "\n".join(map(draw(st.sampled_from(",;\t ")).join, rows)) + draw(st.sampled_from(["", "\n"]))
    return FILLER * draw(st.sampled_from([0, 1, 1, 20, 9000])) + table if len(rows) > 1 else FILLER + table


@seeded
@given(tables(WESTERN + OTHER), st.sampled_from(UNICODE), st.booleans())
def test_any_form_of_unicode_is_read(text, encoding, compressed):
    content = text.encode(encoding)
    assert text_of(gzip.compress(content) if compressed else content) == text


@seeded
@given(tables(WESTERN))
def test_windows_1252_is_read_with_one_warning(text):
    with pytest.warns(DistclassWarning, match="read as Windows-1252") as caught:
        assert text_of(text.encode("cp1252")) == text
    assert len(caught) == 1


@seeded
@given(tables(WESTERN + OTHER), tables(WESTERN), st.booleans())
def test_a_mix_of_encodings_is_refused(modern, old, swap):
    pieces = [modern.encode(), old.encode("cp1252")]
    with warnings.catch_warnings(action="ignore"), pytest.raises(InputError, match="mixes"):
        text_of(b"\n".join(pieces[::-1] if swap else pieces))


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("shift", range(5))
def test_a_character_across_two_chunks(monkeypatch, encoding, shift):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 64)
    text = "a,label\n" + "x" * shift + "1,😀😀😀\n" * 40
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["ID\nµm", "ID\nØ", "a,b\n1,€"])
def test_a_tiny_file(text, encoding):
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("word", ["„sehr groß“", "«\xa0café\xa0»", "Ø\xa05", "NESTLÉ®"])
def test_windows_1252_that_is_partly_utf8_by_chance(word):
    with pytest.warns(DistclassWarning):
        assert text_of(f"bénin,{word}\n".encode("cp1252")) == f"bénin,{word}\n"


@pytest.mark.parametrize("zeros", [1, 2, 3, 4])
@pytest.mark.parametrize("word", ["x", "é"])
def test_stray_zero_bytes_are_not_utf16(word, zeros):
    text = f"a,label\n1.5,{word}\n" + FILLER * 60 + "\0" * zeros
    assert text_of(text.encode()) == text


def test_ascii_is_never_shown_to_the_detector(monkeypatch):
    monkeypatch.delattr(charset_normalizer, "from_bytes")
    assert text_of(FILLER.encode() * 20_000) == FILLER * 20_000


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (
            ("a,label\n1,é\n" + FILLER * 9000).encode() + b"2,b\xe9nin\n",
            None,
            "mixes .* line 9003, near .*b�nin",
        ),
        (b"a,label\n1,\xe9\n2,b\xc3\xa9nin\n", None, "mixes UTF-8 with Windows-1252: see line 3"),
        (codecs.BOM_UTF8 + b"a,label\n1,\xe9\n", None, "mixes"),
        (b"a,label\n1,\x81\n", None, "rare one .* line 2"),
        ("a,label\n1,x\n".encode("utf-16")[:-1], None, "cut short"),
        (b"a,label\n1,\xe9\n", "utf-8", "not valid utf-8: see line 2"),
        (b"a,label\n1,x\n", "utf-16", "not valid utf-16"),
    ],
    ids=range(7),
)
def test_a_failure_names_the_option_only_where_there_is_one(read_text, content, encoding, message):
    with pytest.raises(InputError, match=f"{message}.*--encoding"):
        read_text(content, encoding=encoding)
    with pytest.raises(InputError, match=f"{message}.*save it as UTF-8") as caught:
        text_of(content, encoding)
    assert "--encoding" not in str(caught.value)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_opened_several_times_warns_once(read_text, small_blocks, name):
    with pytest.warns(DistclassWarning, match=f"{name} .* Windows-1252.*--encoding") as caught:
        assert read_text(FORMATS[name].format("€").encode("cp1252"), name).labels == ["x", "€"]
    assert len(caught) == 1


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
def test_a_given_encoding(read_text, name, encoding, mark, word):
    found = read_text(mark + FORMATS[name].format(word).encode(encoding), "unnamed", encoding=encoding)
    assert (found.labels, found.names) == (["x", word], ["1" if name == "x.svm" else "a"])


def test_a_given_encoding_holds_for_parts_and_the_label_sheet(read, write, tmp_path):
    for number, word in enumerate(["żółty", "łysy"]):
        write(f"id,side\n{number},{word}\n".encode("cp1250"), f"parts/{number}.csv")
    sheet = write("id,label\n0,łagodny\n1,złośliwy\n".encode("cp1250"), "sheet.csv")
    found = read(tmp_path / "parts", label_file=str(sheet), encoding="cp1250")
    assert (found.columns, found.labels) == ({"side": ["żółty", "łysy"]}, ["łagodny", "złośliwy"])


@pytest.mark.parametrize("encoding", ["klingon", "base64", "rot13", "idna", "undefined"])
def test_what_is_no_text_encoding(read_text, encoding):
    with pytest.raises(InputError, match=f"--encoding '{encoding}' is not a text encoding"):
        read_text("a,label\n1,x\n", encoding=encoding)
