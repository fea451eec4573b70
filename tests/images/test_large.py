"""Large pictures stay as they are stored. That changes no value, and their memory is known beforehand."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

from distclass.images import picture
from distclass.images.children import Decoder, ImageView, Order, Request
from distclass.images.decode import decode
from distclass.images.extractors import describe, get_extractor
from distclass.images.preview import thumbnail
from tests.images.samples import dicom, fundus, mammogram, netpbm, saved, tiff


def files(scale=1):
    colour = Image.fromarray((fundus(20) * 255).astype(np.uint8)).resize((601 * scale, 523 * scale))
    grey = np.kron((mammogram(shape=(481, 363)) * 4095).astype(np.uint16), np.ones((scale, scale), np.uint16))
    turned = Image.Exif()
    turned[274] = 6
    return {
        "colour": lambda: saved(colour, "PNG", compress_level=1),
        "alpha": lambda: saved(Image.merge("RGBA", [*colour.split(), colour.getchannel(0)]), "TIFF"),
        "palette": lambda: saved(colour.convert("P"), "PNG", transparency=17),
        "grey as colour": lambda: saved(colour.convert("L").convert("RGB"), "BMP"),
        "turned": lambda: saved(colour, "PNG", exif=turned, compress_level=1),
        "progressive": lambda: saved(colour, "JPEG", progressive=True, subsampling=0),
        "float": lambda: saved(grey.astype(np.float32), "TIFF"),
        "planar": lambda: tiff(
            np.moveaxis(np.asarray(colour), -1, 0) * np.uint16(257), photometric="rgb", compression="lzw"
        ),
        "big-endian": lambda: netpbm(grey, 4095),
        "signed": lambda: dicom(
            grey.astype(np.int16) - 2048, 12, WindowCenter=0, WindowWidth=3000, VOILUTFunction="SIGMOID"
        ),
        "deflated": lambda: deflated(dicom(grey, 12)),
    }


def deflated(content):
    pydicom = pytest.importorskip("pydicom")
    dataset, file = pydicom.dcmread(io.BytesIO(content)), io.BytesIO()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


FILES = files()


@pytest.mark.parametrize("kind", FILES)
def test_strips_give_the_same_bits(kind, monkeypatch):
    content = FILES[kind]()
    whole = decode(content).held
    monkeypatch.setattr(picture, "_MOST_WHOLE_VALUES", 0)
    large = decode(content)
    assert isinstance(whole, np.ndarray) and isinstance(large.held, picture.LargePixels)
    np.testing.assert_array_equal(large.pixels, whole, strict=True)
    for name in ("pixels", "texture", "fundus" if whole.ndim == 3 else "mammogram"):
        extractor = get_extractor(name)
        assert extractor.measure(large.held).tobytes() == extractor.measure(whole).tobytes(), name
    np.testing.assert_array_equal(
        thumbnail(large.held, extractor.mask(large.held)), thumbnail(whole, extractor.mask(whole))
    )


def test_a_deflated_file_is_sized_before_it_is_unpacked():
    content, asked = deflated(dicom(np.zeros((1000, 1000), np.uint16), 12)), []
    decode(content, admit=lambda _shape, size: asked.append(size))
    assert len(content) < 10_000 and asked[0] > 2 * 2_000_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_the_planned_memory_covers_a_decoders_peak_and_is_near_it():
    view = ImageView("texture", describe(get_extractor("texture")), 270, np.dtype(np.float32))
    decoder, large = Decoder(Order((view,), 10**8, 100)), files(scale=6)

    def status(key):
        with open(f"/proc/{decoder._process.pid}/status") as lines:
            return next(1024 * int(line.split()[1]) for line in lines if line.startswith(key))

    try:
        decoder.answers(
            Request([(FILES[kind](), [0]) for kind in ("colour", "signed")], 2**30)
        )  # warms it up
        idle = status("VmRSS")
        for kind in ("colour", "turned", "progressive", "planar", "signed"):
            content, allowance = large[kind](), 0
            with open(f"/proc/{decoder._process.pid}/clear_refs", "w") as reset:
                reset.write("5")
            while (answer := decoder.answers(Request([(content, [0])], allowance))[0]).needs:
                allowance = answer.needs
            peak, planned = status("VmHWM") - idle, allowance + len(content)
            assert answer.is_measured and planned / 3 < peak <= planned, kind
    finally:
        decoder.stop()
