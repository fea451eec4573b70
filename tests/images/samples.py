"""Synthetic pictures, and the files that hold them."""

import io
from functools import partial

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage


def noise(shape, sigma, seed=0):
    """Smooth, with mean 0 and standard deviation 1."""
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return ((values - values.mean()) / values.std()).astype(np.float32)


def stored_values(bits, shape=(24, 40)):
    values = np.random.default_rng(bits).integers(0, 2**bits, shape)
    return values.astype(np.uint8 if bits <= 8 else np.uint16)


def saved(values, kind, **options):
    file = io.BytesIO()
    (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(file, kind, **options)
    return file.getvalue()


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def netpbm(values, white):
    header = f"P{5 if values.ndim == 2 else 6}\n# note\n{values.shape[1]} {values.shape[0]}\n{white}\n"
    return header.encode() + values.astype(">u2" if white > 255 else "u1").tobytes()


def dicom(values, bits, photometric="MONOCHROME2", syntax=None, preamble=True, **elements):
    """With `syntax`, the file claims to be compressed that way."""
    pydicom = pytest.importorskip("pydicom")
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, bits)
    dataset.update(elements)
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = pydicom.encaps.encapsulate([dataset.PixelData])
        dataset["PixelData"].VR = "OB"
    if not preamble:
        del dataset.file_meta
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=preamble, implicit_vr=not preamble, little_endian=True)
    return file.getvalue()


def overlaid(values, bits, syntax, overlay=0xF000, share=0.25):
    """A compressed DICOM file of 16 bits, whose top rows have an overlay in the bits above the stored ones."""
    words = values.view(np.uint16) & (1 << bits) - 1
    words[: int(share * len(words))] |= overlay
    encode, uid = {
        "JPEG 2000": (partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True), "90"),
        "JPEG-LS": (imagecodecs.jpegls_encode, "80"),
        "JPEG": (partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, bitspersample=16), "70"),
    }[syntax]
    stream = encode(words.view(values.dtype) if syntax == "JPEG 2000" else words)
    if syntax == "JPEG-LS":  # DICOM has no SPIFF header
        stream = stream[:2] + stream[stream.index(b"\xff\xf7") :]
    return dicom(values, bits, syntax=f"1.2.840.10008.1.2.4.{uid}", PixelData=bytes(stream))


def mammogram(gland=0.2, muscle=True, shape=(480, 360)):
    """A left breast, with a label at the top right and a strip of tape that reaches the skin."""
    down, across = np.ogrid[0 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    thickness = np.clip(1 - ((down - 0.4) / 0.55) ** 2 - (across / 0.7) ** 2, 0, 1) ** 0.3
    dense = np.exp(-(((down - 0.55) / 0.2) ** 2 + ((across - 0.35) / 0.18) ** 2))
    pixels = thickness * (0.5 + gland * dense + 0.015 * noise(shape, 2))
    pixels += 0.25 * muscle * (across / 0.35 + down / 0.5 < 1)
    pixels[(abs(down - 0.1) < 0.05) & (abs(across - 0.87) < 0.07)] = 1
    pixels[(abs(down - 0.4) < 0.008) & (across > 0.69)] = 0.7
    return pixels.clip(0, 1).astype(np.float32)


def craniocaudal(seed, shape=(480, 360)):
    """A breast from above, too large for the film, with a dense gland and straight strands. It has no muscle."""
    random = np.random.default_rng(seed)
    down, across = np.ogrid[0 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    thickness = np.clip(1 - ((down - 0.5) / 0.58) ** 2 - (across / 0.8) ** 2, 0, 1) ** 0.3
    tissue = 0.5 + 0.25 * np.exp(-(((down - 0.5) / 0.25) ** 2 + ((across - 0.4) / 0.2) ** 2))
    for top, left in random.uniform((0.15, 0.3), (0.6, 0.9), (4, 2)):
        tissue = tissue + 0.12 * np.exp(-(((across / top + down / left - 1) / 0.04) ** 2))
    return (thickness * (tissue + 0.015 * noise(shape, 2, seed))).clip(0, 1).astype(np.float32)


def fundus(drusen=0, disc=(250, 110), macula=(270, 280), scar=0.0):
    """512 pixels across. A landmark may lie out of view. A scar is a bright patch in the middle."""
    rows, columns = np.ogrid[:512, :512]

    def spot(row, column, radius):
        return np.exp(-(((rows - row) ** 2 + (columns - column) ** 2) / radius**2))

    light = 1 + 0.7 * spot(*disc, 30) - 0.3 * spot(*macula, 30) + 0.01 * noise((512, 512), 1)
    light += scar * spot(256, 256, 25)
    for bend in (-0.002, 0.002, 0.008):
        light *= 1 - 0.3 * np.exp(-(((columns - disc[1] - bend * (rows - disc[0]) ** 2) / 3) ** 2))
    for row, column in np.random.default_rng(0).normal(macula, 35, (drusen, 2)):
        light += 0.2 * spot(row, column, 3)
    light *= np.hypot(rows - 256, columns - 256) < 255
    return (light[..., None] * [0.55, 0.3, 0.12]).clip(0, 1).astype(np.float32)
