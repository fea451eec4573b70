from types import SimpleNamespace

import pytest

import distclass
from tests.compute.nodes import Nodes
from tests.samples import blobs, read


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, client):
    """A store, with the model and the predictions that a cluster without faults makes of it."""
    folder = tmp_path_factory.mktemp("undisturbed")
    store, model = folder / "store", folder / "model"
    X, y = blobs(600)
    distclass.ingest(X, store, y=y, client=client)
    model_id = distclass.train(store, model, client=client)["model_id"]
    distclass.predict(model, store, folder / "out", settings={"chunk_rows": 20}, client=client)
    return SimpleNamespace(store=store, model=model, model_id=model_id, rows=read(folder / "out"))


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """A scheduler that a module's tests share."""
    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        yield nodes


@pytest.fixture
def own_scheduler(tmp_path_factory):
    with Nodes(tmp_path_factory.mktemp("nodes")) as nodes:
        yield nodes


@pytest.fixture
def work(tmp_path):
    """An empty folder for outputs, in which anything left behind shows."""
    (tmp_path / "work").mkdir()
    return tmp_path / "work"
