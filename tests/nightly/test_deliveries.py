"""Deliveries that could get wrong answers: twins that swap names, tar and zip files, signed URLs, and nothing."""

import hashlib
import json
import os
import re
import shutil
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr

import distclass
from distclass import DistclassError, InputError
from tests.inputs.archives.pictures import SMALL, stored
from tests.inputs.test_containers import bmp, write_tar
from tests.nightly.nights import Site, cache_as_0_1_did, files_under, png, put, read, work

pytestmark = pytest.mark.slow
DARK, LIGHT = bmp(70, 4), bmp(170, 4)


@pytest.fixture
def bare(tmp_path, image_models, client):
    return Site(tmp_path, image_models, client)


def unpack(folder, **pictures):
    for name, content in pictures.items():
        (folder / f"{name}.bmp").write_bytes(content)
        os.utime(folder / f"{name}.bmp", (1_600_000_000,) * 2)


def swap(folder):
    time.sleep(0.02)  # a tick of the file system's clock
    for old, new in ("ax", "ba", "xb"):
        (folder / f"{old}.bmp").rename(folder / f"{new}.bmp")


def labels(site):
    return " ".join(site.published()["label"])


@pytest.mark.parametrize("data", ["archive", "paths.csv"])
def test_twins_that_swap_names_are_measured_again_and_no_others(bare, data):
    def night():
        rows = [f"case-{path.stem},archive/{path.name}\n" for path in sorted(bare.archive.iterdir())]
        (bare.folder / "paths.csv").write_text("".join(["id,path\n", *rows]))
        result = bare.run()
        return result["extracted"], result["replaced"], labels(bare)

    bare.configure(data=data)
    unpack(bare.archive, a=DARK)
    assert night() == (1, 0, "dark")
    unpack(bare.archive, b=LIGHT)
    assert night() == (1, 0, "dark light")  # a has gained a twin
    swap(bare.archive)
    assert night() == (2, 2, "light dark")
    (bare.archive / "b.bmp").unlink()
    assert night() == (0, 0, "light")  # and lost it


def test_a_file_without_a_twin_may_change_its_mode_and_a_twin_may_replace_its_own(bare):
    unpack(bare.archive, a=DARK, b=LIGHT, c=bmp(70, 8))
    bare.run()
    (bare.archive / "c.bmp").chmod(0o600)
    (bare.archive / "b.bmp").rename(bare.archive / "a.bmp")
    assert (work(bare.run()), labels(bare)) == ((1, 1), "light dark")


def test_a_file_that_gains_a_twin_is_not_replaced_under_another_model(bare):
    unpack(bare.archive, a=DARK)
    bare.run()
    unpack(bare.archive, b=LIGHT)
    assert work(bare.run()) == (1, 1)
    bare.use("strict")
    result = bare.run()
    assert (work(result), result["replaced"]) == ((0, 2), 0)
    bare.use("usual")
    swap(bare.archive)
    assert (work(bare.run()), labels(bare)) == ((2, 2), "light dark")


def test_a_jobs_ingest_notices_twins_that_swap_names(bare):
    def greys():
        distclass.run(bare.job, client=bare.client)
        return [round(255 * row["X"][0]) for row in stored(bare.folder / "store").values()]

    bare.job.write_text("[ingest]\ndata = 'archive'\nstore = 'store'\nextractor = 'pixels'\n")
    unpack(bare.archive, a=DARK)
    assert greys() == [70]
    unpack(bare.archive, b=LIGHT)
    swap(bare.archive)
    assert greys() == [170, 70]
    swap(bare.archive)
    assert greys() == [70, 170]


@pytest.mark.parametrize("change", ["swap", "chmod", "copy"])
def test_twins_that_changed_since_the_last_run_that_read_no_change_times(bare, change):
    unpack(bare.archive, a=DARK, b=LIGHT, c=bmp(70, 8), d=bmp(70, 12))
    cache_as_0_1_did(
        bare.archive, bare.output, extractor="pixels", settings={"pixels.size": 4}, client=bare.client
    )
    if change == "swap":
        swap(bare.archive)
    elif change == "copy":
        shutil.copytree(bare.archive.rename(bare.folder / "away"), bare.archive)
    else:
        for file in bare.archive.iterdir():
            file.chmod(0o600)
    time.sleep(0.02)
    expected = (2, "light dark dark dark") if change == "swap" else (0, "dark light dark dark")
    assert (bare.run()["extracted"], labels(bare)) == expected
    assert bare.run()["extracted"] == 0 and not (bare.output / "cache/features").exists()


def test_twins_that_swapped_since_a_store_was_written_without_change_times(bare):
    bare.job.write_text("[ingest]\ndata = 'archive'\nstore = 'store'\nextractor = 'pixels'\n")
    unpack(bare.archive, a=DARK, b=LIGHT, c=bmp(70, 8), d=bmp(70, 12))
    distclass.ingest(bare.archive, bare.folder / "store", extractor="pixels", client=bare.client)
    versions = zarr.open_array(bare.folder / "store/source_version", mode="r+")
    versions[:] = [each.partition("~")[0] for each in versions[:]]
    manifest = bare.folder / "store/zarr.json"
    manifest.write_text(re.sub(r'"format": \d', '"format": 2', manifest.read_text()))
    swap(bare.archive)
    distclass.run(bare.job, client=bare.client)
    assert [round(255 * row["X"][0]) for row in stored(bare.folder / "store").values()] == [170, 70, 70, 70]


def test_twins_far_apart_in_a_long_listing(client, tmp_path, at_scale):
    for number in range(9):
        put(tmp_path / "data" / f"a{number}.png", png(70, number))
    unpack(tmp_path / "data", a=DARK, b=LIGHT)
    distclass.ingest(tmp_path / "data", tmp_path / "store", client=client, **SMALL)
    for name, row in stored(tmp_path / "store").items():
        assert (str((tmp_path / "data" / name).stat().st_ctime_ns) in row["source_version"]) == (
            "bmp" in name
        )


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_members_that_swap_names(bare, kind):
    bare.configure(data=f"{kind}://::{bare.folder}/shard.{kind}")
    unpack(bare.archive, a=DARK, b=LIGHT)
    for expected in ("dark light", "light dark"):
        shutil.make_archive(bare.folder / "shard", kind, bare.archive)
        assert (work(bare.run()), labels(bare), work(bare.run())) == ((2, 2), expected, (0, 0))
        swap(bare.archive)


def test_a_tars_member_has_not_the_version_under_which_a_wrong_answer_may_be_cached(bare):
    bare.configure(data=f"tar://::{write_tar(bare.folder / 'shard.tar', {'a.bmp': DARK})}")
    bare.run()
    assert bare.published()["source_version"][0] != f"{len(DARK)}-{1_700_000_000 * 10**9}"


@pytest.mark.parametrize("verb", ["predict", "validate", "train", "evaluate", "ingest"])
@pytest.mark.parametrize("kind", ["image", "table"])
def test_an_empty_folder_is_refused_but_by_run(kind, verb, client, request, tmp_path):
    put(tmp_path / "data/_SUCCESS", b"")
    model = [request.getfixturevalue(f"{kind}_models") / "usual"] * (verb in ("predict", "validate"))
    options = {"extractor": "pixels"} if kind == "image" and not model else {}
    with pytest.raises(InputError, match="no labelled rows" if verb == "validate" else "is empty"):
        getattr(distclass, verb)(*model, tmp_path / "data", tmp_path / "out", client=client, **options)


@pytest.mark.parametrize("left", ["_SUCCESS", "part.csv"])
def test_an_empty_delivery_of_a_table_is_for_the_gates(desk, cases, left):
    desk.configure(data="archive")
    cases.to_csv(desk.archive / "part.csv", index=False)
    desk.run()
    (desk.archive / "part.csv").unlink()
    cases[:0].to_csv(desk.archive / left, index=False)
    with pytest.raises(DistclassError) as held:
        desk.run()
    assert (held.value.exit_status, held.value.result["removed"]) == (3, 20)


@pytest.fixture
def served(bare):
    """The address of the archive, with a password."""
    unpack(bare.archive, a=DARK, b=LIGHT)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=bare.archive)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:secret@127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_no_secret(folder):
    assert not [name for name, content in files_under(folder).items() if b"secret" in content]
    assert not [file for file in folder.rglob("*.parquet") if "secret" in read(file).to_csv()]
    assert not [
        store for store in folder.rglob("*.zarr") if (store / "X").exists() and "secret" in str(stored(store))
    ]


def test_a_table_of_signed_urls(bare, served):
    urls = [f"{served}/{name}.bmp?sig=secret/{number}" for number, name in enumerate("aab")]
    pd.DataFrame({"path": urls}).to_csv(bare.folder / "urls.csv", index=False)
    sheet = pd.DataFrame({"id": urls, "label": ["dark", "light", "light"]})
    sheet[::-1].to_csv(bare.folder / "sheet.csv", index=False)
    bare.configure(data="urls.csv", label_file="sheet.csv")
    bare.run()
    found = bare.published()
    assert (labels(bare), list(found["truth"])) == ("dark dark light", list(sheet["label"]))
    assert found["id"].is_unique and all(".bmp" in each for each in found["id"])
    assert_no_secret(bare.output)

    sheet.assign(id=found["id"]).to_csv(bare.folder / "sheet.csv", index=False)
    assert (work(bare.run()), list(bare.published()["truth"])) == ((0, 0), list(sheet["label"]))


@pytest.mark.parametrize("is_signed", [False, True])
def test_a_cache_of_urls_from_earlier_decoders_is_reviewed(bare, served, is_signed):
    url = f"{served}/b.bmp?sig=secret" if is_signed else served.replace("me:secret@", "") + "/b.bmp"
    settings = {"pixels.size": 4, "images.column": "path"}
    (bare.folder / "plain.csv").write_text(f"path\n{url}\n")
    bare.configure(data="plain.csv")
    cache_as_0_1_did(
        bare.folder / "plain.csv", bare.output, extractor="pixels", settings=settings, client=bare.client
    )
    assert (bare.run()["extracted"], labels(bare)) == (0, "light")


def test_data_that_is_a_signed_url(bare, served):
    bare.configure(data=f"{served}/b.bmp?sig=secret/secret")
    bare.run()
    assert labels(bare) == "light" and bare.published()["id"][0].startswith("b.bmp")
    assert_no_secret(bare.output)


@pytest.mark.parametrize("name", ["cases.csv", "cases.parquet"])
def test_features_whose_ids_are_signed_urls(desk, cases, name):
    cases["id"] = [f"sftp://me:secret{number % 2}@host/scan?secret={number // 2}" for number in range(20)]
    getattr(cases, f"to_{name[6:]}")(desk.folder / name, index=False)
    desk.configure(data=name)
    assert desk.run()["rows"] == 20
    assert_no_secret(desk.output)


def test_published_ids_that_are_still_signed_are_compared_without_their_secrets(desk, cases):
    """Release 0.1.0 published them so. One case changes its class, so that there is something to write."""
    cases["id"] = [f"https://host/{number}.png?sig=secret{number}" for number in range(20)]
    desk.save(cases)
    desk.run()
    old = desk.output / desk.latest()["predictions"]
    part, record = old / "part-00000000.parquet", old.parent / "run.json"
    before, table = hashlib.sha256(part.read_bytes()).hexdigest(), pq.read_table(part)
    footer = {key: value for key, value in pq.read_metadata(part).metadata.items() if key != b"ARROW:schema"}
    table = table.set_column(0, table.field("id"), [list(cases["id"])])
    pq.write_table(table.replace_schema_metadata(footer), part)
    stated = json.loads(record.read_text().replace(before, hashlib.sha256(part.read_bytes()).hexdigest()))
    record.write_text(json.dumps(stated))

    cases.loc[0, "size"] = 9
    desk.save(cases)
    ran = desk.run()
    compared = distclass.diff(old, ran["predictions"], out=desk.folder / "changes.parquet")
    for result in (ran, compared):
        assert [result[key] for key in ("added", "removed", "changed")] == [0, 0, 1]
        assert "secret" not in json.dumps(result).replace(desk.folder.name, "")
    shutil.rmtree(old)
    assert_no_secret(desk.output)
    assert "secret" not in read(desk.folder / "changes.parquet").to_csv()
