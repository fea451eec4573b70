"""A `predict` or `ingest` that is stopped, or whose source changes under it."""

import multiprocessing
import os
import signal
import sys
from itertools import count
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import distclass
from distclass import DistclassError
from distclass.inputs.archives import measuring
from distclass.inputs.reader import Reader
from tests.inputs.archives.pictures import SMALL, write_classes
from tests.samples import cases, files_under, read

TENS = {"settings": {"chunk_rows": 10}}


@pytest.fixture
def midway(monkeypatch):
    """Has the next pass over the rows do something once its first blocks are written."""

    def arrange(action, blocks_before=3):
        each = Reader.stream

        def interrupted(self, runner, name, sink, blocks, *rest):
            monkeypatch.setattr(Reader, "stream", each)
            yield from each(self, runner, name, sink, blocks[:blocks_before], *rest)
            action()
            yield from each(self, runner, name, sink, blocks[blocks_before:], *rest)

        monkeypatch.setattr(Reader, "stream", interrupted)

    return arrange


@pytest.fixture
def stopped(midway):
    def fail():
        raise DistclassError("The cluster was lost.")

    def stopped(verb, *arguments, **options):
        midway(fail)
        with pytest.raises(DistclassError, match="was lost"):
            verb(*arguments, **options)

    return stopped


@pytest.fixture
def data(tmp_path):
    cases().assign(group=np.arange(90) % 7, density=np.nan).to_parquet(
        tmp_path / "cases.parquet", index=False
    )
    return tmp_path / "cases.parquet"


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("per_group", [None, "mean"])
def test_predict_takes_over_the_whole_parts_and_says_the_same(
    data, cases_model, per_group, stopped, tmp_path, client
):
    options = {"per_group": per_group, "max_unfamiliar": False, "client": client, **TENS}
    expected = distclass.predict(cases_model, data, tmp_path / "whole", **options)
    stopped(distclass.predict, cases_model, data, tmp_path / "out", **options)
    [cut] = tmp_path.glob(".*/**/part-00000001.parquet")
    cut.write_bytes(cut.read_bytes()[:-20])
    found = distclass.predict(cases_model, data, tmp_path / "out", **options)
    assert "'density' is empty in every row" in str(found["warnings"])
    assert found == expected | {"resumed": 20, "predictions": str(tmp_path / "out")}
    assert files_under(tmp_path / "out") == files_under(tmp_path / "whole")
    assert not list(tmp_path.glob(".*"))


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("change", ["source", "option", "model"])
def test_nothing_is_taken_over_after_a_change(data, cases_model, change, stopped, tmp_path, client):
    options = {"max_unfamiliar": False, "client": client, **TENS}
    stopped(distclass.predict, cases_model, data, tmp_path / "out", **options)
    if change == "source":
        pd.read_parquet(data)[::-1].to_parquet(data, index=False)
    elif change == "option":
        options["keep"] = "age"
    else:
        distclass.train(cases(), cases_model := tmp_path / "model", members="nb", client=client)
    assert distclass.predict(cases_model, data, tmp_path / "out", **options)["resumed"] == 0
    assert not list(tmp_path.glob(".*"))


def test_ingest_takes_over_the_whole_chunks(stopped, tmp_path, client):
    frame = cases().assign(label=lambda f: f["label"].mask(f.index == 4))
    frame.to_parquet(data := tmp_path / "cases.parquet", index=False)
    options = {"keep": "shape", "client": client, **TENS}
    expected = distclass.ingest(data, tmp_path / "whole", **options)
    stopped(distclass.ingest, data, tmp_path / "store", **options)
    next(tmp_path.glob(".*/id/c.2")).unlink()
    found = distclass.ingest(data, tmp_path / "store", **options)
    assert found == expected | {"resumed": 20, "store": str(tmp_path / "store")}
    assert files_under(tmp_path / "store") == files_under(tmp_path / "whole")


@pytest.mark.slow
def test_the_images_of_finished_parts_are_not_decoded_again_unless_one_was_out_of_reach(
    stopped, tmp_path, client, monkeypatch
):
    images = write_classes(tmp_path / "images", each=20)
    distclass.train(images, tmp_path / "model", members="nb", folds=2, client=client, **SMALL)
    decoded, read_file = [], measuring.read_file
    monkeypatch.setattr(
        measuring, "read_file", lambda root, path: read_file(root, path.replace(b"dark0", b"away"))
    )
    stopped(distclass.predict, tmp_path / "model", images, tmp_path / "out", client=client, **TENS)
    monkeypatch.setattr(measuring, "read_file", lambda *given: decoded.append(given) or read_file(*given))
    result = distclass.predict(tmp_path / "model", images, tmp_path / "out", client=client, **TENS)
    answers = read(tmp_path / "out")
    assert (result["resumed"], result["failed"], result["known"], len(answers)) == (20, 0, 40, 40)
    assert answers["label"].equals(answers["truth"])
    assert 20 <= len(decoded) <= 28  # a few from all over the archive are timed first


def _predict_until_killed(model, data, out):
    parts = count()

    def watch(event, arguments):
        is_part = (
            event == "open" and "/.distclass-" in str(arguments[0]) and str(arguments[0]).endswith(".parquet")
        )
        if is_part and next(parts) == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    distclass.predict(model, data, out, threads=1, **TENS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
def test_after_sigkill(data, cases_model, tmp_path, client):
    arguments = cases_model, data, tmp_path / "out"
    process = multiprocessing.get_context("spawn").Process(target=_predict_until_killed, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and not (tmp_path / "out").exists()
    options = {"max_unfamiliar": False, "client": client, **TENS}
    assert distclass.predict(*arguments, **options)["resumed"] == 50
    distclass.predict(cases_model, data, tmp_path / "whole", **options)
    assert files_under(tmp_path / "out") == files_under(tmp_path / "whole")


@pytest.mark.parametrize("kind", ["store", "parquet", "shorter parquet"])
def test_a_source_that_is_replaced_midway_fails_the_job(kind, cases_model, midway, tmp_path, client):
    def save(frame):
        if kind == "store":
            distclass.ingest(frame, tmp_path / "data", overwrite=True, **TENS)
        else:
            frame.to_parquet(tmp_path / "data", index=False)

    save(cases())
    midway(lambda: save(cases()[::-1][: 40 if kind == "shorter parquet" else 90]))
    with pytest.raises(DistclassError, match="was changed while it was being read") as failure:
        distclass.predict(cases_model, tmp_path / "data", tmp_path / "out", client=client, **TENS)
    assert failure.value.exit_status == 1 and not (tmp_path / "out").exists()


def test_a_store_that_is_replaced_during_training_fails_it(tmp_path, client, monkeypatch):
    from distclass.pipeline import train

    def replace_and_save(*arguments):
        distclass.ingest(cases()[::-1], tmp_path / "store", overwrite=True)
        return save(*arguments)

    save = train.save_model
    distclass.ingest(cases(), tmp_path / "store")
    monkeypatch.setattr(train, "save_model", replace_and_save)
    with pytest.raises(DistclassError, match="was changed while it was being read"):
        distclass.train(tmp_path / "store", tmp_path / "model", members="nb", client=client)
    assert not (tmp_path / "model").exists()


def test_a_part_that_arrives_midway_does_no_harm(cases_model, midway, tmp_path, client):
    (tmp_path / "lake").mkdir()
    cases().to_parquet(tmp_path / "lake/1.parquet")
    midway(lambda: cases().to_parquet(tmp_path / "lake/0.parquet"))
    assert (
        distclass.predict(cases_model, tmp_path / "lake", tmp_path / "out", client=client, **TENS)["rows"]
        == 90
    )


def test_an_output_may_lie_in_a_lake_that_has_a_sheet(cases_model, tmp_path, client):
    (tmp_path / "lake").mkdir()
    cases(seed=1).drop(columns="label").to_parquet(tmp_path / "lake/1.parquet")
    cases()[["id", "label"]].to_parquet(sheet := tmp_path / "sheet.parquet")
    result = distclass.predict(
        cases_model, tmp_path / "lake", tmp_path / "lake/_out", label_file=sheet, client=client
    )
    assert result["labelled"] == 90


def test_an_ingest_that_is_stopped_after_its_last_chunk_loses_none(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("distclass.pipeline.ingest.take_census", Mock(side_effect=KeyboardInterrupt))
        distclass.ingest(data, tmp_path / "store", drop="density", **TENS)
    assert distclass.ingest(data, tmp_path / "store", drop="density", **TENS)["resumed"] == 90
