"""A network travels in the store and the model, and sees the regions that other extractors find."""

import pickle
import shutil

import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image

import distclass
from distclass import DistclassWarning, InputError
from distclass.images.decode import decode
from distclass.images.extractors import get_extractor
from tests.images import samples
from tests.images.networks import tiny_dinov2, tiny_onnx
from tests.inputs.archives.pictures import stored
from tests.views.scans import predicted, write_scans


@pytest.fixture(scope="module")
def scans(tmp_path_factory, client):
    """The weights are gone once the store is made."""
    folder = tmp_path_factory.mktemp("scans")
    write_scans(folder, rows=24)
    settings = {"dinov2.model": tiny_dinov2(folder / "weights"), "dinov2.size": 28, "pixels.size": 2}
    options = {"extractor": "pixels,dinov2", "label_file": folder / "sheet.csv", "client": client}
    distclass.ingest(folder / "images", folder / "store", settings=settings, **options)
    shutil.rmtree(folder / "weights")
    distclass.train(folder / "store", folder / "model", nearest=True, folds=2, client=client)
    return folder


@pytest.mark.slow
def test_a_network_gets_three_members_and_names_the_nearest_cases(scans, client, tmp_path):
    members = list(distclass.load_model(scans / "model").members)
    assert members[7:] == ["dinov2.knn", "dinov2.svm", "dinov2.logistic"] and members[0] == "pixels.knn"
    alone = distclass.train(
        scans / "store", tmp_path / "model", drop="pixels.*", nearest=True, folds=2, client=client
    )
    assert list(alone["members"]) == ["knn", "svm", "logistic"]
    both, own = (
        predicted(folder / "model", scans / "store", tmp_path / "out", client=client)
        for folder in (scans, tmp_path)
    )
    assert list(map(list, both["nearest"])) == list(map(list, own["nearest"]))
    assert both["novelty"].equals(own["novelty"])


@pytest.mark.slow
def test_a_model_scores_images_from_its_own_folder(scans, two_workers, tmp_path):
    shutil.copytree(scans / "model", tmp_path / "model")
    expected = predicted(scans / "model", scans / "store", tmp_path / "a", client=two_workers)
    found = predicted(tmp_path / "model", scans / "images", tmp_path / "b", client=two_workers)
    np.testing.assert_allclose(found["p_ill"], expected["p_ill"], atol=1e-12)
    [file] = (tmp_path / "model" / "networks").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"The network .* is missing or damaged"):
        distclass.inspect(tmp_path / "model", verify=True)
    with pytest.raises(InputError, match=r"The network .* is missing or damaged"):
        predicted(tmp_path / "model", scans / "images", tmp_path / "b", client=two_workers)


@pytest.mark.slow
def test_a_loaded_model_keeps_its_network(scans, tmp_path):
    expected = predicted(scans / "model", scans / "store", tmp_path / "out")
    model = distclass.load_model(shutil.copytree(scans / "model", tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    found = pickle.loads(pickle.dumps(model)).predict_frame(scans / "images")
    np.testing.assert_allclose(found["p_ill"], expected["p_ill"], atol=1e-12)


@pytest.mark.slow
def test_weights_are_known_by_their_digest_and_not_by_their_place(scans, client, tmp_path):
    def ingest(seed):
        settings = {
            "dinov2.model": tiny_dinov2(tmp_path / f"w{seed}", seed),
            "dinov2.size": 28,
            "pixels.size": 2,
        }
        options = {"extractor": "dinov2,pixels", "settings": settings, "overwrite": True, "client": client}
        distclass.ingest(scans / "images", tmp_path / "store", **options)
        return predicted(scans / "model", tmp_path / "store", tmp_path / "out", client=client)["p_ill"]

    assert ingest(0).equals(
        predicted(scans / "model", scans / "store", tmp_path / "out", client=client)["p_ill"]
    )
    with pytest.raises(InputError, match="measured by another extractor"):
        ingest(1)


@pytest.fixture(scope="module")
def retinas(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("retinas")
    for number in range(4):
        file = folder / "images" / "ab"[number % 2] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint((255 - 20 * number) * samples.fundus()).astype(np.uint8)).save(file)
    Image.new("RGB", (64, 64)).save(folder / "images" / "a" / "blank.png")
    options = {"extractor": "fundus,onnx", "settings": {"onnx.model": tiny_onnx(folder / "net.onnx")}}
    with pytest.warns(DistclassWarning, match="lack a view"):
        distclass.ingest(folder / "images", folder / "store", client=client, **options)
    return folder


@pytest.mark.slow
def test_a_network_also_sees_the_region_and_keeps_the_whole_where_none_is_found(retinas):
    fundus, network = get_extractor("fundus"), get_extractor("onnx", {"model": retinas / "net.onnx"})
    network.load(network.fetch())
    assert list(distclass.inspect(retinas / "store")["views"]) == [
        "fundus",
        "onnx",
        *(f"onnx_{name}" for name in fundus._regions),
    ]
    pixels, rows = decode((retinas / "images/a/0.png").read_bytes()).pixels, stored(retinas / "store")
    regions = [fundus._region(name, pixels, network.network.side) for name in fundus._regions]
    seen = [network.measure(picture) for picture in [pixels, *regions]]
    np.testing.assert_allclose(
        rows["a/0.png"]["X"], np.concatenate([fundus.measure(pixels), *seen]), atol=1e-5
    )
    assert (
        np.isfinite(rows["a/blank.png"]["X"]).sum() == len(seen[0]) and rows["a/blank.png"]["error"] is None
    )
    assert "The view 'fundus' failed, so it is left out: No retina" in rows["a/blank.png"]["warning"]


@pytest.mark.slow
def test_the_real_network_serves_workers_that_have_no_hub_and_no_cache(client, tmp_path):
    write_scans(tmp_path, rows=12)
    images, model, cache = tmp_path / "images", tmp_path / "model", tmp_path / "cache"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(cache), "HF_HUB_CACHE": str(cache)}
    shape = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, env=offline, **shape) as cluster,
        Client(cluster, set_as_default=False) as remote,
    ):
        for failure in remote.run(_fetch_dinov2, on_error="return").values():
            assert "cannot be fetched from the hub" in str(failure)
        options = {"extractor": "texture,dinov2", "label_file": tmp_path / "sheet.csv"}
        distclass.train(images, model, members="knn", folds=2, client=remote, **options)
        found = predicted(model, images, tmp_path / "a", client=remote)
    assert found["error"].isna().all() and found["dinov2.knn_label"].notna().all()
    expected = predicted(model, images, tmp_path / "b", client=client)
    np.testing.assert_allclose(found["p_ill"], expected["p_ill"], atol=1e-9)
    assert not list(cache.rglob("*.safetensors"))


def _fetch_dinov2():
    get_extractor("dinov2").fetch()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("drop", [["fundus.*", "onnx.*"], "onnx.*", "onnx*"])
def test_a_model_measures_only_the_views_that_it_kept(drop, retinas, client, tmp_path):
    distclass.train(retinas / "store", tmp_path / "model", drop=drop, members="nb", folds=2, client=client)
    assert (tmp_path / "model" / "networks").exists() == (drop != "onnx*")
    stored, measured = (
        predicted(tmp_path / "model", retinas / data, tmp_path / "out", client=client)
        for data in ("store", "images")
    )
    np.testing.assert_allclose(stored["p_a"], measured["p_a"], atol=1e-6)
    assert list(stored["error"].dropna().index) == list(measured["error"].dropna().index) == ["a/blank.png"]
