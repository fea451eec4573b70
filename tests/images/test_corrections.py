"""Raw images, networks that are too large, and what a job keeps once a decoder has been corrected.

`job-before-corrections.tar.gz` is a job after its first night with commit 3f9b7e7. It ingests and scores `archive`,
whose files in `touched` that release misread, and whose files in `ordinary` it read well. `raw-job.toml` scores raw
images with a model of such. `tokens` is a model of a network whose tokens come first, with its `tokens-out`.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster
from onnx.helper import make_node

import distclass
from tests.images.networks import onnx_model, save_onnx, tiny_dinov2
from tests.images.samples import dicom, overlaid, saved, stored_values, tiff
from tests.nightly.nights import Site, cache_as_0_1_did, put
from tests.samples import read

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")]
SMALL = {"extractor": "pixels", "settings": {"pixels.size": 4}}
KINDS = {
    "shown": {"PresentationIntentType": "FOR PRESENTATION"},
    "raw": {"PresentationIntentType": "FOR PROCESSING"},
    "rawclass": {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.1.2.1"},
}


def scans(folder, **counts):
    for kind, count in counts.items():
        for number in range(count):
            values = np.random.default_rng(number).integers(0, 900, (8, 8), np.uint16) + 2000 * (number % 2)
            put(folder / "ab"[number % 2] / f"{kind}-{number}.dcm", dicom(values, 12, **KINDS[kind]))
    return folder


def failed(predictions):
    table = read(predictions).dropna(subset="error")
    assert table["error"].str.contains("FOR PROCESSING").all()
    return sorted(Path(name).stem.partition("-")[0] for name in table["id"])


@pytest.mark.parametrize(
    ("counts", "settings", "failures"),
    [
        ({"shown": 2, "raw": 1, "rawclass": 1}, {}, 2),
        ({"shown": 2, "raw": 3}, {"chunk_rows": 1}, 3),
        ({"shown": 2, "raw": 3}, {"images.for_processing": True}, 2),
        ({"shown": 1, "raw": 4}, {}, 1),
        ({"raw": 3}, {}, 0),
    ],
)
def test_a_store_holds_one_kind_of_image(counts, settings, failures, client, tmp_path):
    options = {"extractor": "pixels", "settings": settings, "client": client}
    assert (
        distclass.ingest(scans(tmp_path / "in", **counts), tmp_path / "store", **options)["failed"]
        == failures
    )


def test_a_model_takes_the_kind_that_it_was_trained_on_even_from_a_cache(client, tmp_path):
    site = Site(tmp_path, tmp_path, client)
    scans(site.archive, shown=2, raw=2)
    site.configure("gates", max_failed=1, max_failed_new=1)
    for kind, other in ("raw", "shown"), ("shown", "raw"):
        images = scans(tmp_path / f"{kind}-images", **{kind: 8})
        distclass.train(images, tmp_path / kind, members="nb", folds=2, client=client, **SMALL)
        site.use(kind)
        assert failed(site.run()["predictions"]) == [other] * 2
    distclass.predict(tmp_path / "shown", tmp_path / "raw-images", tmp_path / "out", client=client)
    assert failed(tmp_path / "out") == ["raw"] * 8
    assert "the model's images are for display" in read(tmp_path / "out")["error"][0]
    distclass.ingest(tmp_path / "raw-images", tmp_path / "store", client=client, **SMALL)
    with pytest.raises(distclass.InputError, match=r"Only one of .* is of raw"):
        distclass.predict(tmp_path / "shown", tmp_path / "store", tmp_path / "refused", client=client)


@pytest.fixture
def old(client, no_report, tmp_path, monkeypatch):
    fixture = Path(__file__).parents[1] / "fixtures" / "job-before-corrections.tar.gz"
    subprocess.run(["tar", "-xf", fixture], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    with client.as_current():
        yield


def test_only_what_a_correction_touches_is_decoded_again(old):
    """The ordinary files get other pixels under the same version, so their features show if they were decoded."""
    before = zarr.open_group("store", mode="r")
    then, is_touched = before["X"][:], np.strings.startswith(before["id"][:], "touched")
    distclass.ingest("archive", "fresh", **SMALL)
    fresh = zarr.open_group("fresh", mode="r")
    has_failed = fresh["error"][:] != ""
    assert (fresh["X"][:] != then).any(axis=1).tolist() == is_touched.tolist()
    shutil.copy2("archive/ordinary/plain.tif", "archive/ordinary/twin.tif")
    distclass.ingest("archive", "fresh", overwrite=True, **SMALL)
    fresh = zarr.open_group("fresh", mode="r")
    for name in ("plain.dcm", "plain.tif"):
        file, status = (Path("archive/ordinary") / name), (Path("archive/ordinary") / name).stat()
        file.write_bytes(file.read_bytes()[:-8] + bytes(8))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    first, second = (distclass.run("job.toml") for _ in range(2))
    assert (first["extracted"], second["extracted"]) == (1 + (is_touched & ~has_failed).sum(), 0)
    assert failed(first["predictions"]) == ["raw"]
    store = zarr.open_group("store", mode="r")
    for name in set(fresh.array_keys()) - {"source_version"}:
        np.testing.assert_array_equal(store[name][:], fresh[name][:], err_msg=name)
    distclass.predict("model", "fresh", "out")
    np.testing.assert_allclose(read(first["predictions"])["p_a"], read("out")["p_a"])


@pytest.mark.parametrize(
    ("raw", "settings", "failures", "evidence"),
    [
        (4, {}, ["shown"], "most of the archive's sampled images are raw"),
        (1, {}, ["raw"], "a third or more of the archive's sampled images are for display"),
        (1, {"images.for_processing": True}, ["shown"], "images.for_processing asks for"),
    ],
)
def test_a_model_of_no_recorded_kind_goes_by_a_clear_majority(old, raw, settings, failures, evidence):
    distclass.predict("model", scans(Path("mixed"), raw=raw, shown=1), "out", settings=settings)
    assert failed("out") == failures
    assert evidence in read("out")["error"].dropna().item()


def test_a_lone_raw_file_is_scored_with_a_warning_by_such_a_model(old):
    with pytest.warns(distclass.DistclassWarning, match="does not record whether"):
        assert distclass.predict("model", scans(Path("one"), raw=1) / "a/raw-0.dcm", "out")["failed"] == 0


@pytest.mark.parametrize(("max_pixels", "extracted"), [(64, 3), (63, 0)])
def test_the_pixels_tell_what_a_header_cannot(old, max_pixels, extracted):
    """Over the limit, a file in doubt is tried again, and fails."""
    grey, deep = stored_values(8, (8, 8)), stored_values(12, (8, 8))
    files = {
        "opaque.png": saved(np.dstack([grey, np.full_like(grey, 255)]), "PNG"),
        "cut-out.tif": tiff(
            np.dstack([grey] * 3 + [np.tri(8, dtype=np.uint8) * 255]), extrasamples=["unassalpha"]
        ),
        "spare-bits.dcm": overlaid(deep, 12, "JPEG 2000", overlay=0),
        "placeholder.dcm": dicom(deep, 12, WindowCenter=0, WindowWidth=1),
        "ink.png": saved(np.dstack([0 * grey, grey]), "PNG"),
        "overlay.dcm": overlaid(deep, 12, "JPEG 2000"),
        "threshold.dcm": dicom(deep, 12, WindowCenter=2000, WindowWidth=1),
    }
    for name, content in files.items():
        put(Path("doubtful") / name, content)
    job = "[gates]\nmax_failed = 1\nmax_failed_new = 1\n[predict]\nmodel = 'model'\ndata = 'doubtful'\noutput = 'out'\n"
    cache_as_0_1_did(Path("doubtful"), Path("out"), **SMALL)
    Path("doubt.toml").write_text(f"{job}images.max_pixels = {max_pixels}\n")
    result = distclass.run("doubt.toml", no_publish=True)
    assert (result["extracted"], result["failed"]) == (extracted, 0 if extracted else 7)


def test_cached_features_get_their_patients_from_the_headers(old):
    """The new model knows the patients of `raw` by other pictures."""
    for number in range(12):
        values = stored_values(12, (8, 8)) // (number + 2)
        put(
            Path(f"new/{'ab'[number % 2]}/{number}.dcm"),
            dicom(values, 12, PatientID=f"P{number}", **KINDS["raw"]),
        )
    with pytest.warns(distclass.DistclassWarning, match="does not record whether"):
        same = distclass.run("raw-job.toml")
    assert [same[key] for key in ("extracted", "changed", "failed")] == [0, 0, 0]
    distclass.train("new", "raw-model", members="nb", folds=2, overwrite=True, **SMALL)
    result = distclass.run("raw-job.toml", no_publish=True)
    assert [result[key] for key in ("extracted", "scored", "known")] == [0, 8, 8]


def test_a_misread_network_serves_its_old_model_and_no_new_store(old):
    distclass.predict("tokens", "raw", "out", settings={"images.for_processing": True})
    then = read("tokens-out")
    pd.testing.assert_frame_equal(read("out")[then.columns], then, atol=1e-6)
    assert distclass.run("tokens-job.toml")["steps"]["ingest"]["features"] == 2 * 5


def test_a_network_that_no_worker_can_run_is_refused_unrun(tmp_path):
    put(tmp_path / "in/a/0.png", saved(stored_values(8), "PNG"))
    relu = onnx_model([make_node("Relu", ["image"], ["out"])], [1, 3, "h", "w"], ["out"])
    networks = {
        "onnx": (save_onnx(tmp_path / "net.onnx", relu), 4096),
        "dinov2": (tiny_dinov2(tmp_path / "d"), 1400),
    }
    shape = {"n_workers": 1, "processes": False, "memory_limit": "1GB", "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", protocol="tcp", **shape) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for name, (model, size) in networks.items():
            options = {"extractor": name, "settings": {f"{name}.model": model, f"{name}.size": size}}
            with pytest.raises(
                distclass.InputError, match=rf"{name}.size {size} needs .* worker of 1,000 MB"
            ):
                distclass.ingest(tmp_path / "in", tmp_path / "store", client=client, **options)


def test_the_memory_limit_that_a_refusal_advises_is_enough(tmp_path):
    put(tmp_path / "in/a/0.png", saved(stored_values(8), "PNG"))
    mean = onnx_model([make_node("GlobalAveragePool", ["image"], ["out"])], [1, 3, "h", "w"], ["out"])
    settings = {"onnx.model": save_onnx(tmp_path / "net.onnx", mean), "onnx.size": 1024}
    settings |= {"dinov2.model": tiny_dinov2(tmp_path / "d"), "dinov2.size": 28}

    def ingest(limit):
        shape = {"n_workers": 1, "processes": False, "memory_limit": limit, "dashboard_address": None}
        with (
            LocalCluster(host="127.0.0.1", protocol="tcp", **shape) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            options = {"extractor": "onnx,dinov2", "settings": settings, "client": client}
            return distclass.ingest(tmp_path / "in", tmp_path / "store", **options)

    with pytest.raises(distclass.InputError, match="--memory-limit") as refusal:
        ingest("2GB")
    assert ingest(re.search(r"--memory-limit (\w+)", str(refusal.value))[1])["failed"] == 0
