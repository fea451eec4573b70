"""The decoders of a worker keep to their share of its memory."""

import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image

import distclass
from distclass import DistclassError, DistclassWarning
from distclass.images import pool
from distclass.images.children import Decoder, Order
from distclass.images.pool import PROCESS_BYTES, Room, borrowed_decoder, dismiss_decoders
from tests.compute.nodes import soon
from tests.inputs.archives.pictures import stored, write_png
from tests.nightly.nights import toml

ORDER, ROOM = Order((), 1, 1), Room(10**9, threads=8)


@pytest.fixture
def job():
    yield (name := uuid.uuid4().hex)
    dismiss_decoders(name)


def test_a_large_image_waits_for_room_and_is_not_overtaken(job, monkeypatch):
    monkeypatch.setattr(Decoder, "resident_bytes", lambda _decoder: PROCESS_BYTES)
    served, go_on = [], threading.Event()

    def borrow(needed):
        with borrowed_decoder(job, ORDER, ROOM, needed):
            served.append((needed, len(pool._entries)))
            assert go_on.wait(60)

    with ThreadPoolExecutor(2) as threads:
        with borrowed_decoder(job, ORDER, ROOM, ROOM.usual), borrowed_decoder(job, ORDER, ROOM, 0):
            threads.submit(borrow, ROOM.most)
            assert soon(lambda: len(pool._waiting) == 1)
            threads.submit(borrow, 0)
            assert soon(lambda: len(pool._waiting) == 2)
            assert not served
        assert soon(lambda: served) == [(ROOM.most, 1)], "the idle decoder had to go too"
        go_on.set()
    assert served == [(ROOM.most, 1), (0, 1)]


def test_a_task_that_waits_ends_with_its_job(job):
    def borrow():
        with borrowed_decoder(job, ORDER, ROOM, ROOM.usual):
            pass

    with ThreadPoolExecutor(1) as threads, borrowed_decoder(job, ORDER, ROOM, ROOM.most):
        waiting = threads.submit(borrow)
        assert soon(lambda: pool._waiting)
        dismiss_decoders(job)
        with pytest.raises(DistclassError, match="The job has ended"):
            waiting.result(60)
    assert not pool._entries


@pytest.mark.slow
def test_an_image_too_large_for_a_worker_is_read_by_one_of_the_size_named(tmp_path):
    write_png(tmp_path / "images/small.png", 51)
    Image.new("RGB", (6000, 6000), (51, 102, 153)).save(tmp_path / "images/large.png", compress_level=1)
    with open(tmp_path / "images/heavy.tif", "wb") as heavy:
        heavy.truncate(300 * 10**6)
    table = {
        "data": "images",
        "store": "store",
        "extractor": "pixels",
        "pixels.size": 1,
        "pixels.colour": True,
    }
    (job := tmp_path / "job.toml").write_text(toml({"ingest": table}))

    def nights(limit, count):
        how = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
        with (
            LocalCluster(memory_limit=limit, **how) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            with pytest.warns(DistclassWarning, match="too large for the workers"):
                skipped = [
                    distclass.run(job, client=client)["steps"]["ingest"]["skipped"] for _ in range(count)
                ]
            return skipped, stored(tmp_path / "store")

    skipped, rows = nights("450MB", 2)
    assert skipped == [False, True] and rows["small.png"]["error"] is None
    assert "needs at least 819 MB" in rows["heavy.tif"]["error"]
    [enough] = re.findall(r"a worker of 450 MB .* --memory-limit (\d+MB)", rows["large.png"]["error"])
    skipped, rows = nights(enough, 1)
    assert skipped == [False]
    np.testing.assert_allclose(rows["large.png"]["X"], [0.2, 0.4, 0.6])
