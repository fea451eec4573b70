"""The siglip2 extractor against transformers, and int8 against float32."""

import numpy as np
import onnx
import pytest

import distclass
from distclass.errors import InputError
from distclass.images.decode import decode
from distclass.images.extractors import describe, get_extractor
from tests.images.networks import loaded, peak_bytes, tiny_dinov2, tiny_siglip
from tests.images.samples import saved
from tests.images.test_dinov2 import picture
from tests.views.scans import predicted, write_scans

NAME = "google/siglip2-base-patch16-224"
TINY = {"dinov2": tiny_dinov2, "siglip2": tiny_siglip}


def by_transformers(folder, pixels):
    import torch
    from transformers import SiglipVisionModel

    model = SiglipVisionModel.from_pretrained(folder).eval()
    batch = torch.tensor(2 * pixels - 1, dtype=torch.float32).permute(2, 0, 1)[None]
    with torch.inference_mode():
        result = model(batch, output_hidden_states=True, interpolate_pos_encoding=True)
        quarter, final = (
            model.config.num_hidden_layers // 4,
            getattr(model, "vision_model", model).post_layernorm,
        )
        states = [final(tokens)[0].numpy() for tokens in result.hidden_states[quarter::quarter]]
    return np.concatenate(
        [result.pooler_output[0], *(f(it, axis=0) for it in states for f in (np.mean, np.std))]
    )


@pytest.mark.slow
def test_a_png_gives_what_transformers_gives():
    stored = (255 * picture(224)).astype(np.uint8)
    ours = loaded(get_extractor("siglip2")).measure(decode(saved(stored, "PNG")).pixels)
    difference = np.abs(ours - by_transformers(NAME, stored / 255)).max()
    print(f"{difference:.1e}")
    assert difference < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("size", [28, 70, 112])
def test_both_towers_or_one_at_any_size_give_what_transformers_gives(size, tmp_path):
    from transformers import SiglipVisionModel

    both, pixels = tiny_siglip(tmp_path / "both"), picture(size)
    SiglipVisionModel.from_pretrained(both).save_pretrained(tmp_path / "one")
    for folder in both, tmp_path / "one":
        ours = loaded(get_extractor("siglip2", {"model": folder, "size": size})).measure(pixels)
        np.testing.assert_allclose(ours, by_transformers(both, pixels), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"), [("siglip2", "float32"), ("siglip2", "int8"), ("dinov2", "int8")]
)
def test_the_recorded_memory_covers_the_peak(name, precision, tmp_path):
    extractor = get_extractor(name, {"precision": precision})
    peak = peak_bytes(extractor, tmp_path)
    assert peak < extractor.network.memory < 2 * peak


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dinov2", {}, "is no DINOv2 .* Use --extractor siglip2"),
        ("siglip2", {"size": 30}, r"siglip2\.size cannot be 30"),
        ("siglip2", {"precision": "half"}, "it should be 'float32' or 'int8'"),
        ("siglip2", {"model": "no/such/folder"}, r"siglip2\.model 'no/such/folder' is neither"),
    ],
)
def test_a_refusal_names_the_extractor(name, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        get_extractor(name, {"model": tiny_siglip(tmp_path)} | settings).fetch()


@pytest.mark.parametrize("name", TINY)
def test_int8_is_near_float32_whatever_came_before_and_only_it_is_recorded(name, tmp_path):
    given = {"model": TINY[name](tmp_path), "size": 42}
    exact, quick = (loaded(get_extractor(name, given | {"precision": each})) for each in ("float32", "int8"))
    pictures = [picture(42, seed) for seed in range(6)]
    expected, found = (np.array([each.measure(it) for it in pictures]) for each in (exact, quick))
    assert 0 < np.linalg.norm(found - expected) < 0.2 * np.linalg.norm(expected - expected.mean(0))
    np.testing.assert_array_equal(quick.measure(pictures[0]), found[0])
    assert (
        "precision" not in describe(exact)["settings"] and describe(quick)["settings"]["precision"] == "int8"
    )


def test_no_two_neighbouring_weights_can_saturate_sixteen_bits(tmp_path):
    content = get_extractor("dinov2", {"model": tiny_dinov2(tmp_path), "precision": "int8"}).fetch()
    arrays = map(onnx.numpy_helper.to_array, onnx.load_from_string(content).graph.initializer)
    sums = [abs(each[::2].astype(int) + each[1::2]).max() for each in arrays if each.dtype == np.int8]
    assert len(sums) == 24 and 255 * max(sums) < 2**15


@pytest.mark.slow
def test_a_model_keeps_its_precision(client, tmp_path):
    write_scans(tmp_path, rows=24)
    images, model = tmp_path / "images", tmp_path / "model"
    settings = {"siglip2.model": tiny_siglip(tmp_path / "weights"), "siglip2.size": 28}
    given = {
        "extractor": "siglip2",
        "label_file": tmp_path / "sheet.csv",
        "client": client,
        "overwrite": True,
    }
    distclass.ingest(images, tmp_path / "store", settings=settings | {"siglip2.precision": "int8"}, **given)
    distclass.train(tmp_path / "store", model, folds=2, client=client)
    found, expected = (predicted(model, each, tmp_path / "out") for each in (images, tmp_path / "store"))
    np.testing.assert_allclose(found["p_ill"], expected["p_ill"], atol=1e-12)
    with pytest.raises(InputError, match=r"siglip2\.precision is 'float32', and the model's is 'int8'"):
        predicted(model, images, tmp_path / "out", settings={"siglip2.precision": "float32"})
    distclass.ingest(images, tmp_path / "store", settings=settings, **given)
    with pytest.raises(InputError, match="another extractor, version or setting"):
        predicted(model, tmp_path / "store", tmp_path / "out")
