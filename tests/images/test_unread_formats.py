"""Pictures in formats that are not read fail as rows, by name."""

import io

import pytest
from PIL import Image

import distclass
from distclass.images.decode import ImageError, decode, is_image
from tests.inputs.archives.pictures import SMALL, stored, write_png


def saved(format):
    Image.new("RGB", (8, 8), "grey").save(stream := io.BytesIO(), format)
    return stream.getvalue()


FILES = [
    ("HEIC", "HEIC", b"\0\0\0\x1cftypheic\0\0\0\0mif1heicmiaf"),
    ("heif", "HEIF", b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic"),
    ("hif", "HEIF", b"\0\0\0\x18ftypheix\0\0\0\0mif1heix"),
    ("jxl", "JPEG XL", b"\xff\x0a\x41\x06"),
    ("JXL", "JPEG XL", b"\0\0\0\x0cJXL \r\n\x87\n"),
    ("jxr", "JPEG XR", b"II\xbc\x01\x20\0\0\0"),
    ("psd", "Photoshop", b"8BPS\0\x01"),
    ("exr", "OpenEXR", b"v/1\x01\x02\0\0\0"),
    ("qoi", "QOI", b"qoif\0\0\0\x08"),
    ("pcx", "PCX", saved("PCX")),
    ("tga", "TGA", saved("TGA")),
]


@pytest.mark.parametrize(("ending", "format", "content"), FILES, ids=[each[0] for each in FILES])
def test_they_are_known_by_ending_and_by_signature(ending, format, content):
    assert is_image(f"a.{ending}", b"")
    assert is_image("a", content) == (format not in ("PCX", "TGA"))  # whose signatures are too weak
    with pytest.raises(ImageError, match=f"{format}.* Convert"):
        decode(content)


def test_their_kin_are_told_apart():
    assert not is_image("film", b"\0\0\0\x18ftypmp42\0\0\0\0isom")
    assert decode(saved("AVIF").replace(b"ftypavif", b"ftypmif1")).pixels.shape[:2] == (8, 8)


@pytest.mark.slow
def test_they_are_error_rows_of_an_archive(tmp_path, client):
    photos = write_png(tmp_path / "photos/1.png").parent
    for name in ("2.HEIC", "3", "4.jpg"):
        (photos / name).write_bytes(FILES[0][2])
    with pytest.warns(distclass.DistclassWarning, match="3 of the 4 images.*HEIC"):
        distclass.ingest(photos, tmp_path / "store", client=client, **SMALL)
    errors = [row["error"] for row in stored(tmp_path / "store").values()]
    assert errors[0] is None and all("HEIC" in error for error in errors[1:])
