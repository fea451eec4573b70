import errno
import os
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

import distclass
from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError, DistclassWarning, InputError
from distclass.inputs import fetching
from distclass.inputs.archives.extraction import image_reader
from distclass.store import faults as storage_faults
from distclass.store.location import Location
from tests.compute.nodes import soon
from tests.images.samples import fundus
from tests.inputs.archives import moody_extractor as moods
from tests.inputs.archives.listings import source_of
from tests.inputs.archives.pictures import SMALL, stored, write_classes, write_dicom, write_png

QUICK = {"members": "nb", "folds": 2}


def write_greys(folder, greys):
    for number, grey in enumerate(greys):
        write_png(folder / f"{number:03}.png", grey)
    return folder


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_bad_files_become_error_rows_and_show_in_the_preview(tmp_path, client):
    images = write_classes(tmp_path / "images")
    write_png(images / os.fsdecode(b"dark/caf\xe9.png"), 51)
    write_png(images / "dark/large.png", side=11)
    (images / "dark/cut.png").write_bytes((images / "dark/dark0.png").read_bytes()[:-20])
    (images / "dark/empty.JPG").touch()
    (images / "dark/gone.png").symlink_to("nowhere")
    os.mkfifo(images / "dark/pipe.png")
    with open(images / "dark/slide.tif", "wb") as slide:
        slide.truncate(2**30)
    (images / "notes.txt").touch()
    options = {**SMALL, "settings": {"pixels.size": 2, "images.max_pixels": 100}, "client": client}
    with pytest.warns(DistclassWarning, match="6 of the 19 images.*'dark/cut.png'"):
        result = distclass.ingest(images, tmp_path / "store", preview=tmp_path / "sheet.png", **options)
    assert [result[key] for key in ("rows", "failed", "skipped", "features")] == [19, 6, 1, 4]
    rows = stored(tmp_path / "store")
    causes = {"cut.png": "cut short", "empty.JPG": "empty", "gone.png": "no such file", "pipe.png": "pipe"}
    for name, cause in (causes | dict.fromkeys(["large.png", "slide.tif"], "images.max_pixels")).items():
        assert cause in rows[f"dark/{name}"]["error"] and np.isnan(rows[f"dark/{name}"]["X"]).all()
    assert rows[r"dark/caf\xe9.png"]["X"] == pytest.approx([0.2] * 4)
    colours = {colour for _, colour in Image.open(tmp_path / "sheet.png").getcolors(2**24)}
    assert {(170, 30, 30), (51, 51, 51), (125, 125, 125)} <= colours


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("a.jpg", "ends in .png"),
        ("images/a.png", "inside the archive"),
        ("old.png", "--overwrite"),
        ("no/a.png", "Make it"),
    ],
)
def test_a_bad_place_for_the_preview(tmp_path, sheet, message):
    write_png(tmp_path / "images/1.png")
    write_png(tmp_path / "old.png")
    with pytest.raises(InputError, match=message):
        distclass.ingest(tmp_path / "images", tmp_path / "store", preview=tmp_path / sheet)


def test_a_table_has_no_preview(tmp_path):
    with pytest.raises(InputError, match="--preview"):
        distclass.ingest(np.eye(2), tmp_path / "store", preview=tmp_path / "sheet.png")


def test_a_crash_costs_exactly_its_file(tmp_path, client, moody):
    greys = [*range(20), moods.CRASH, *range(20, 40), moods.RAISE, *range(40, 60)]
    with pytest.warns(DistclassWarning, match="2 of the 62"):
        distclass.ingest(
            write_greys(tmp_path / "images", greys), tmp_path / "store", extractor="moody", client=client
        )
    rows = stored(tmp_path / "store")
    assert {name: row["error"] for name, row in rows.items() if row["error"]} == {
        "020.png": "The file crashed its decoder (SIGSEGV). [crash]",
        "041.png": "The moody extractor failed: ZeroDivisionError: no tissue. [extractor]",
    }
    good = np.array([row["X"] for row in rows.values() if not row["error"]])
    assert good[:, 0].tolist() == list(range(60)) and set(good[:, 2]) == {1}
    assert sorted(grey for grey, _ in moody()) == sorted([*greys, moods.CRASH]), (
        "only the suspect is tried twice"
    )
    assert not any(is_running(pid) for _, pid in moody())


@pytest.mark.slow
def test_hangs_exits_and_deaths_by_chance(tmp_path, client, moody):
    images = write_greys(tmp_path / "images", [1, moods.HANG, 2, moods.EXIT, moods.DIE_ONCE, 3])
    with pytest.warns(DistclassWarning, match="2 of the 6"):
        distclass.ingest(
            images, tmp_path / "store", extractor="moody", settings={"images.timeout": 2}, client=client
        )
    errors = [row["error"] for row in stored(tmp_path / "store").values()]
    assert [error is None for error in errors] == [True, False, True, False, True, True]
    assert "over 2 s" in errors[1] and "exit status 3" in errors[3]


@pytest.mark.slow
def test_children_serve_a_whole_job_and_chunks_change_nothing(tmp_path, client, moody, monkeypatch):
    images = Location.of(write_greys(tmp_path / "images", range(50)))
    options = {"extractor": "moody", "settings": {"moody.gain": 2, "chunk_rows": 7}, "client": client}
    with Workspace(tmp_path / "out", options) as workspace:
        source = source_of(images, workspace=workspace, **options)
        whole = source.dataset.X.read()
        two = source.archive.holding(source.archive.files.read().take([40, 3]))
        reader = image_reader(workspace, two, source.settings)
        [part] = reader.each(workspace, "features", lambda _, block: block.X, [range(2)])
        children = {pid for _, pid in moody()}
        assert len(children) <= 2 and all(map(is_running, children))
    assert whole[:, 0].tolist() == list(range(0, 100, 2)) and part[:, 0].tolist() == [80, 6]
    assert not any(map(psutil.pid_exists, children))


@pytest.mark.slow
def test_a_broken_extractor_fails_the_job_and_leaves_no_child(tmp_path, client, moody):
    images = write_greys(tmp_path / "images", [moods.WRONG_SHAPE, moods.SLOW])
    with pytest.raises(DistclassError, match="names 3 features"):
        distclass.ingest(images, tmp_path / "store", extractor="moody", client=client)
    assert soon(lambda: not any(is_running(pid) for _, pid in moody()), 5)
    assert not (tmp_path / "store").exists()


@pytest.mark.slow
def test_a_child_ends_when_its_worker_is_killed(tmp_path, moody):
    images = write_greys(tmp_path / "images", [moods.SLOW])
    command = [
        sys.executable,
        "-m",
        "distclass",
        "ingest",
        images,
        tmp_path / "store",
        "--extractor",
        "moody",
    ]
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")}) as process:
        calls = soon(moody)
        process.kill()
    assert calls and soon(lambda: not is_running(calls[0][1]), 10)


@pytest.mark.slow
def test_any_cluster_and_chunking_give_the_same_store(tmp_path, client, two_workers):
    (images := tmp_path / "images").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (600, 24, 24), np.uint8)):
        Image.fromarray(pixels).save(images / f"{number}.png")
    stores = []
    for number, (cluster, chunk_rows) in enumerate([(client, None), (two_workers, 7), (two_workers, 10**6)]):
        distclass.ingest(images, tmp_path / f"{number}", client=cluster, settings={"chunk_rows": chunk_rows})
        stores.append({name: row["X"].tobytes() for name, row in stored(tmp_path / f"{number}").items()})
    assert stores[0] == stores[1] == stores[2] and len(set(stores[0].values())) == 600


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    """An archive by URL, and a list of the errors that the next reads of its image will raise."""
    root, faults, cat_file = uuid.uuid4().hex, [], MemoryFileSystem.cat_file

    def failing(self, path, *arguments, **keywords):
        if faults and path.endswith("1.png"):
            raise faults.pop()
        return cat_file(self, path, *arguments, **keywords)

    fsspec.filesystem("memory").pipe_file(f"/{root}/1.png", write_png(tmp_path / "1.png").read_bytes())
    monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
    monkeypatch.setattr(storage_faults, "RETRY_PAUSES", (0, 0))
    return f"memory://{root}", faults


def test_a_passing_storage_fault_is_retried(tmp_path, client, flaky):
    url, faults = flaky
    faults += [OSError(errno.EIO, "I/O error"), TimeoutError()]
    assert distclass.ingest(url, tmp_path / "store", client=client, **SMALL)["failed"] == 0
    assert not faults


@pytest.mark.parametrize("fault", [OSError(errno.EIO, "I/O error"), PermissionError("The token has expired")])
def test_a_lasting_storage_fault_fails_the_run(tmp_path, client, flaky, fault):
    url, faults = flaky
    faults += [fault] * 3
    with pytest.raises(DistclassError, match=r"storage failed 3 times.*1\.png") as caught:
        distclass.ingest(url, tmp_path / "store", client=client, **SMALL)
    assert caught.value.exit_status == 1 and not (tmp_path / "store").exists()


def test_an_archive_that_vanishes_is_no_fault_of_its_images(tmp_path, monkeypatch):
    monkeypatch.setattr(storage_faults, "RETRY_PAUSES", ())
    with pytest.raises(DistclassError, match="storage failed"):
        fetching.read_file(Location.of(tmp_path / "unmounted"), b"1.png")


@pytest.mark.slow
def test_a_model_remembers_its_extractor_classes_and_tag(tmp_path, client):
    for number in range(12):
        path = tmp_path / f"images/{number % 2}/IM{number}"
        write_dicom(
            path, 20 + 100 * (number % 2) + number, PatientID=f"0{number // 2}", PatientName="Secret^Name"
        )
    model, out = tmp_path / "model", tmp_path / "out"
    trained = distclass.train(tmp_path / "images", model, group="PatientID", client=client, **SMALL, **QUICK)
    assert (trained["grouped_by"], trained["features"]) == ("PatientID", 4)

    write_dicom(tmp_path / "new/1/a", 126, PatientID="07", PatientName="Secret^Name")
    write_png(tmp_path / "new/2024/b.png", 25)
    (tmp_path / "new/c.png").touch()
    with pytest.warns(DistclassWarning, match="1 of the 3 rows"):
        assert distclass.predict(model, tmp_path / "new", out, client=client)["accuracy"] == 1
    table = pq.read_table(out)
    assert table.select(["id", "group", "label", "truth"]).to_pydict() == {
        "id": ["1/a", "2024/b.png", "c.png"],
        "group": ["07", None, None],
        "label": [1, 0, None],
        "truth": [1, None, None],
    }
    assert "Secret" not in str(table.to_pydict())
    assert not any(b"Secret" in path.read_bytes() for path in model.rglob("*") if path.is_file())

    (tmp_path / "none").mkdir()
    with pytest.raises(InputError, match="is empty"):
        distclass.predict(model, tmp_path / "none", tmp_path / "empty", client=client)


@pytest.mark.slow
def test_a_model_from_a_table_scores_tables_folders_and_files(tmp_path, client):
    images = write_classes(tmp_path / "images")
    lines = [
        f"images/{path.parent.name}/{path.name},{path.parent.name}" for path in sorted(images.rglob("*.png"))
    ]
    (table := tmp_path / "cases.csv").write_text("\n".join(["scan,label", *lines]))
    settings, model = {"images.column": "scan", "pixels.size": 2}, tmp_path / "model"
    distclass.train(table, model, extractor="pixels", settings=settings, client=client, **QUICK)
    (broken := tmp_path / "broken.png").touch()

    def predicted(data):
        return distclass.predict(model, data, tmp_path / "out", client=client, overwrite=True)["predicted"]

    assert predicted(table) == predicted(images) == {"dark": 6, "light": 6}
    assert predicted(images / "light/light0.png") == {"dark": 0, "light": 1}
    with pytest.warns(DistclassWarning, match="1 of the 1 rows"):
        assert predicted(broken) == {"dark": 0, "light": 0}


@pytest.mark.slow
def test_a_tag_that_no_image_has_is_refused(tmp_path, client):
    write_dicom(tmp_path / "images/1.dcm", 1)
    with pytest.raises(InputError, match="value for the DICOM tag 'PatientID'"):
        distclass.ingest(tmp_path / "images", tmp_path / "store", group="PatientID", client=client, **SMALL)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.errors.DistclassWarning")
def test_real_dicom_files(tmp_path, client, shared_data):
    result = distclass.ingest(shared_data / "dicom", tmp_path / "store", client=client, **SMALL)
    rows = stored(tmp_path / "store")
    assert (result["rows"], result["skipped"]) == (10, 1)
    assert all("needs the package" in row["error"] for row in rows.values() if row["error"])
    twins = [row["X"].tolist() for name, row in rows.items() if name.startswith("RG3") and not row["error"]]
    assert len(twins) == 3 and twins[0] == twins[1] == twins[2]


@pytest.mark.slow
def test_doubts_reach_the_row_and_the_preview_shows_them_with_the_labels(tmp_path, client):
    def ingest(name, pixels):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.fromarray(np.rint(255 * pixels).astype(np.uint8)).save(tmp_path / "images" / name / "eye.png")
        options = {"extractor": "fundus", "preview": tmp_path / f"{name}.png", "overwrite": True}
        distclass.ingest(tmp_path / "images", tmp_path / "store", client=client, **options)
        colours = np.asarray(Image.open(options["preview"]), int)
        return (colours == (255, 170, 0)).all(axis=2).any(), (colours[..., 2] - colours[..., 0] > 90).any()

    assert ingest("clear", fundus()) == (False, True)
    with pytest.warns(DistclassWarning, match="doubt"):
        assert ingest("unclear", fundus(disc=(250, -200))) == (True, True)
    rows = stored(tmp_path / "store")
    assert rows["clear/eye.png"]["warning"] is None
    assert "The optic disc is doubtful" in rows["unclear/eye.png"]["warning"]
    assert np.isfinite(rows["unclear/eye.png"]["X"]).all()
