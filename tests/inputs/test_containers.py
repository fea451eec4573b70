"""DATA inside a tar or zip file gets its own answers, and DATA with nothing to read is refused."""

import gzip
import io
import shutil
import struct
import tarfile

import numpy as np
import pytest
import zarr
from PIL import Image

import distclass
from distclass import InputError


def write_tar(path, members, prefix=""):
    with tarfile.open(path, "w:gz" if path.suffix.endswith("gz") else "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(prefix + name)
            member.size, member.mtime = len(content), 1_700_000_000
            tar.addfile(member, io.BytesIO(content))
    return path


def bmp(grey, side=96):
    content = io.BytesIO()
    Image.new("L", (side, side), grey).save(content, "bmp")
    return content.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "prefix"), [("a.tar", ""), ("a.tgz", "./")])
def test_each_picture_of_a_tar_has_its_own_features(name, prefix, client, tmp_path):
    greys = {f"{number:04}.bmp": number % 251 for number in range(1000)}
    tar = write_tar(tmp_path / name, {name: bmp(grey) for name, grey in greys.items()}, prefix)
    options = {"extractor": "pixels", "settings": {"pixels.size": 2}, "client": client}
    assert distclass.ingest(f"tar://::{tar}", tmp_path / "store", **options)["failed"] == 0
    found = distclass.read(tmp_path / "store").set_index("id").iloc[:, 0]
    assert (255 * found).round().to_dict() == greys


@pytest.mark.slow
def test_zarr_in_a_tar(client, tmp_path):
    X = np.random.default_rng(0).random((2000, 512))
    zarr.create_array(tmp_path / "z", data=X, chunks=(1000, 4))
    tar = shutil.make_archive(tmp_path / "z", "tar", tmp_path, "z")
    distclass.ingest(f"tar://z::{tar}", tmp_path / "store", client=client)
    np.testing.assert_array_equal(distclass.read(tmp_path / "store").drop(columns="id"), X)


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz", "scan.vol"])
def test_a_volume_that_would_pass_for_utf_16_is_no_table(name, tmp_path):
    content = (
        struct.pack("<i", 348).ljust(200, b"\0")
        + "".join(map(chr, range(0x5040, 0x5080))).encode("utf-16-le") * 999
    )
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    if name == "scan.vol":
        with pytest.raises(InputError, match=name):
            distclass.ingest(tmp_path / name, tmp_path / "store")
    else:
        assert "The NIfTI file is cut short or damaged" in str(
            distclass.ingest(tmp_path / name, tmp_path / "store")
        )


@pytest.mark.parametrize("options", [{}, {"extractor": "pixels"}])
def test_a_folder_of_other_files_is_refused_by_their_kinds(options, tmp_path):
    (folder := tmp_path / "data/site").mkdir(parents=True)
    for name in ("0.h5", "1.h5.gz", "scan.mov", "README.md"):
        (folder / name).write_bytes(bytes(99))
    with pytest.raises(InputError, match=r"\.h5.*\.mov"):
        distclass.ingest(folder.parent, tmp_path / "store", **options)


def test_the_refusal_of_a_tar_names_its_file(tmp_path):
    tar = write_tar(tmp_path / "volumes.tar", {"scan.mov": bytes(99)})
    with pytest.raises(InputError, match=r"volumes\.tar"):
        distclass.ingest(f"tar://::{tar}", tmp_path / "store")
