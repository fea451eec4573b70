"""The dinov2 extractor, against a plain numpy DINOv2 and against transformers."""

import json
import subprocess
import sys
from dataclasses import asdict

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import erf, expit, softmax

from distclass.errors import InputError
from distclass.images.decode import decode
from distclass.images.extractors.vit import Dinov2Extractor
from distclass.images.geometry import resized
from distclass.images.picture import LargePixels
from tests.images.networks import loaded, peak_bytes, tiny_dinov2
from tests.images.samples import noise, saved

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
REGISTERS = {"model_type": "dinov2_with_registers", "num_register_tokens": 3}
VARIANTS = [
    {},
    {"use_swiglu_ffn": True},
    {"qkv_bias": False, "layer_norm_eps": 0.1},
    {"hidden_act": "silu", "patch_size": 7, "num_hidden_layers": 6},
    REGISTERS,
]


@pytest.fixture
def folder(tmp_path):
    return tiny_dinov2(tmp_path / "tiny")


def picture(side, seed=0):
    return (0.5 + 0.2 * noise((side, side, 3), (3, 3, 0.5), seed)).clip(0, 1)


def measured(folder, size, pixels):
    return loaded(Dinov2Extractor(model=folder, size=size)).measure(pixels)


def pooled(states, registers):
    """`states` are the normalised tokens after each block."""
    quarters = [
        states[int(np.ceil(len(states) * share)) - 1][1 + registers :] for share in (0.25, 0.5, 0.75, 1)
    ]
    return np.concatenate([states[-1][0], *(f(it, axis=0) for it in quarters for f in (np.mean, np.std))])


def cubic(old, new):
    """Keys' kernel with a = -3/4, in its four-tap form."""
    matrix = np.zeros((new, old))
    for row in range(new):
        left, t = divmod((row + 0.5) * old / new - 0.5, 1)
        taps = (
            np.array([[-3, 6, -3, 0], [5, -9, 0, 4], [-5, 6, 3, 0], [3, -3, 0, 0]]) @ [t**3, t**2, t, 1] / 4
        )
        np.add.at(matrix[row], np.clip(int(left) + np.arange(-1, 3), 0, old - 1), taps)
    return matrix


def antialiased(old, new):
    return np.array(
        Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), Image.Resampling.BICUBIC)
    )


def plain_dinov2(folder, pixels, mean=IMAGENET[0], std=IMAGENET[1]):
    config = json.loads((folder / "config.json").read_text())
    w = {key: values.astype(float) for key, values in load_file(folder / "model.safetensors").items()}
    patch, heads, registers = (
        config["patch_size"],
        config["num_attention_heads"],
        config.get("num_register_tokens", 0),
    )
    old, new = config["image_size"] // patch, len(pixels) // patch

    def linear(name, x):
        return x @ w[f"{name}.weight"].reshape(-1, x.shape[1]).T + w.get(f"{name}.bias", 0)

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config["layer_norm_eps"])
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    image, starts = ((pixels - mean) / std).transpose(2, 0, 1), range(0, len(pixels), patch)
    patches = np.array([image[:, y : y + patch, x : x + patch].ravel() for y in starts for x in starts])
    places, resize = w["embeddings.position_embeddings"][0], (antialiased if registers else cubic)(old, new)
    x = np.vstack(
        [
            w["embeddings.cls_token"][0] + places[0],
            *w.get("embeddings.register_tokens", []),
            linear("embeddings.patch_embeddings.projection", patches) + np.kron(resize, resize) @ places[1:],
        ]
    )
    states = []
    for at in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        y = norm(f"{at}.norm1", x)
        parts = [
            np.hsplit(linear(f"{at}.attention.attention.{it}", y), heads) for it in ("query", "key", "value")
        ]
        y = np.hstack(
            [softmax(q @ k.T / np.sqrt(q.shape[1]), axis=1) @ v for q, k, v in zip(*parts, strict=True)]
        )
        x = x + w[f"{at}.layer_scale1.lambda1"] * linear(f"{at}.attention.output.dense", y)
        y = norm(f"{at}.norm2", x)
        if config.get("use_swiglu_ffn"):
            gate, y = np.hsplit(linear(f"{at}.mlp.weights_in", y), 2)
            y = linear(f"{at}.mlp.weights_out", gate * expit(gate) * y)
        else:
            y = linear(f"{at}.mlp.fc1", y)
            y = linear(
                f"{at}.mlp.fc2", y * (expit(y) if "hidden_act" in config else (1 + erf(y / 2**0.5)) / 2)
            )
        x = x + w[f"{at}.layer_scale2.lambda1"] * y
        states.append(norm("layernorm", x))
    return pooled(states, registers)


@pytest.mark.parametrize("size", [28, 70, 112])
@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_features_are_those_of_a_plain_implementation(changes, size, tmp_path):
    folder, pixels = tiny_dinov2(tmp_path, **changes), picture(size)
    np.testing.assert_allclose(measured(folder, size, pixels), plain_dinov2(folder, pixels), atol=2e-5)


def test_stopping_early_gives_the_first_blocks_features_and_only_then_is_recorded(tmp_path):
    folder, pixels = tiny_dinov2(tmp_path, num_hidden_layers=8), picture(28)
    whole, early = (loaded(Dinov2Extractor(model=folder, size=28, blocks=blocks)) for blocks in (None, 5))
    assert "blocks" not in whole.settings and early.settings["blocks"] == 5
    assert [name for name, _ in early.network.outputs[1::2]] == ["block2_mean", "block4_mean", "block5_mean"]
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"num_hidden_layers": 5})
    )  # pooled after 2, 3, 4 and 5
    expected = np.delete(plain_dinov2(folder, pixels).reshape(9, -1), [3, 4], axis=0)
    np.testing.assert_allclose(early.measure(pixels), expected.ravel(), atol=2e-5)
    with pytest.raises(InputError, match=r"dinov2\.blocks cannot be 6: .* has 5 blocks"):
        Dinov2Extractor(model=folder, size=28, blocks=6).fetch()


@pytest.mark.parametrize(
    ("stated", "mean", "std"),
    [
        ({"image_mean": [0.1, 0.5, 0.9], "image_std": [0.2, 0.3, 0.4]}, [0.1, 0.5, 0.9], [0.2, 0.3, 0.4]),
        ({"image_mean": 0.5, "image_std": [0.25]}, 0.5, 0.25),
        ({"image_mean": 0.5, "image_std": 0.25, "do_normalize": False}, 0, 1),
        ({"image_mean": 1, "image_std": 1, "rescale_factor": 1 / 127.5}, 0.5, 0.5),
        ({"image_mean": 102, "image_std": 51, "do_rescale": False, "rescale_factor": 1 / 255}, 0.4, 0.2),
        ({"do_normalize": False, "rescale_factor": 4 / 255}, 0, 0.25),
    ],
)
def test_the_networks_own_normalisation_is_used(stated, mean, std, folder):
    (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    pixels = picture(42)
    np.testing.assert_allclose(
        measured(folder, 42, pixels), plain_dinov2(folder, pixels, mean, std), atol=2e-5
    )


def test_a_network_for_grey_pictures_gets_them(tmp_path):
    folder, grey = tiny_dinov2(tmp_path, num_channels=1), picture(42)[..., 0]
    expected = plain_dinov2(folder, grey[..., None], 0.449, 0.226)
    np.testing.assert_allclose(measured(folder, 42, grey), expected, atol=2e-5)


def test_the_whole_of_a_large_grey_picture_is_resized_whatever_came_before(folder):
    stored = (255 * picture(300)[:, :170, 0]).astype(np.uint8)
    small = np.dstack([resized((stored / 255).astype(np.float32), (42, 42))] * 3)
    extractor, large = (
        loaded(Dinov2Extractor(model=folder, size=42)),
        LargePixels(stored, lambda it: it / 255),
    )
    first = extractor.measure(large)
    np.testing.assert_allclose(first, plain_dinov2(folder, small), atol=2e-5)
    extractor.measure(picture(9))
    np.testing.assert_array_equal(extractor.measure(large), first)


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16])
def test_a_sharded_classifier_in_half_precision_is_the_same_network(kind, folder, tmp_path):
    weights = {key: values.astype(kind) for key, values in load_file(folder / "model.safetensors").items()}
    save_file(
        {key: values.astype(np.float32) for key, values in weights.items()}, folder / "model.safetensors"
    )
    other = tiny_dinov2(tmp_path / "other")
    (other / "model.safetensors").unlink()
    weights = {f"dinov2.{key}": values for key, values in weights.items()} | {
        "classifier.bias": np.ones(2, kind)
    }
    files = {key: f"part-{number % 2}.safetensors" for number, key in enumerate(weights)}
    for file in set(files.values()):
        save_file({key: weights[key] for key in files if files[key] == file}, other / file)
    (other / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert Dinov2Extractor(model=other).fetch() == Dinov2Extractor(model=folder).fetch()
    (other / "part-1.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks 'part-1\.safetensors'"):
        Dinov2Extractor(model=other).fetch()


def test_the_record_is_the_same_on_every_machine_and_with_every_release(folder):
    """Stores and models hold it. A change to the graph needs a new version of the extractor."""
    network = loaded(Dinov2Extractor(model=folder)).network
    assert (Dinov2Extractor.version, network.digest[:16], network.memory) == (
        1,
        "ef54297035c2b144",
        103_685_426,
    )


def test_the_record_names_the_features_without_the_extra_or_the_weights(folder):
    record = json.dumps(asdict(loaded(Dinov2Extractor(model=folder)).network))
    script = """if True:
        import json, sys
        sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "huggingface_hub", "safetensors"]))
        from distclass.images.extractors import network, onnx_file, vit
        for extractor in vit.Dinov2Extractor(model="./gone"), onnx_file.OnnxExtractor(model="gone.onnx"):
            extractor.network = network.Network(**json.loads(sys.argv[1]))
            print(*extractor.feature_names[15::32], extractor._working_bytes((900, 700)) > 12 * 224**2)
            for step in extractor.fetch, lambda: extractor.load(b""):
                try:
                    step()
                except ValueError as error:
                    print(error)
    """
    shown = subprocess.check_output([sys.executable, "-c", script, record], text=True)
    assert shown.count("class_15 block1_std_15 block2_std_15 block3_std_15 block4_std_15 True") == 2
    assert shown.count('pip install ".[network]"') == 4


@pytest.mark.parametrize(("size", "nearest"), [(256, "such as 252 or 266"), (5, r"such as 14\.")])
def test_a_size_between_patches_is_refused_with_the_nearest(size, nearest, folder):
    with pytest.raises(InputError, match=f"multiple of 14, {nearest}"):
        Dinov2Extractor(model=folder, size=size).fetch()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "vit"}, "no DINOv2 .* 'vit'.* --extractor onnx"),
        ({"hidden_act": "relu"}, "unusable hidden_act"),
        ({"num_attention_heads": 3}, "3 heads"),
        ({"num_hidden_layers": 5}, "lacks the weight 'encoder.layer.4"),
        ({"num_hidden_layers": 3}, "more than the 3 blocks"),
        ({"hidden_size": 32}, r"in the shape \(16, 3, 14, 14\)"),
        ({"hidden_size": 1536, "num_hidden_layers": 40, "use_swiglu_ffn": True}, "4.5 GB .* at most 2 GB"),
    ],
)
def test_an_unusable_configuration_is_refused(changes, message, folder):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        Dinov2Extractor(model=folder).fetch()


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [slice(0), slice(40), slice(-1)])
def test_a_file_that_was_cut_short_is_named(file, kept, folder):
    (folder / file).write_bytes((folder / file).read_bytes()[kept])
    with pytest.raises(InputError, match=f"{file}' cannot be read.* again"):
        Dinov2Extractor(model=folder).fetch()


@pytest.mark.parametrize(
    ("values", "message"), [(np.full(16, np.nan), "NaN"), (np.ones(16, np.int8), "quantised")]
)
def test_unusable_weights_are_refused(values, message, folder):
    save_file(
        load_file(folder / "model.safetensors") | {"layernorm.bias": values}, folder / "model.safetensors"
    )
    with pytest.raises(InputError, match=message):
        Dinov2Extractor(model=folder).fetch()


def test_what_is_no_saved_network_is_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    for model, message in {
        folder: "Pickled weights.*save_pretrained",
        folder / "config.json": "is a file. Give the folder",
        folder.parent: "has no config.json",
        folder.parent / "tiyn": "neither a folder nor a hub name",
        "~nobody-at-all/tiny": "neither a folder nor a hub name",
    }.items():
        with pytest.raises(InputError, match=message):
            Dinov2Extractor(model=model).fetch()


def by_transformers(name, pixels):
    import torch
    from transformers import AutoModel

    model, states = AutoModel.from_pretrained(name).eval(), []
    for block in model.encoder.layer:
        block.register_forward_hook(lambda _, __, tokens: states.append(model.layernorm(tokens)[0].numpy()))
    with torch.inference_mode():
        batch = torch.tensor((pixels - IMAGENET[0]) / IMAGENET[1], dtype=torch.float32).permute(2, 0, 1)[None]
        np.testing.assert_array_equal(model(batch).last_hidden_state[0], states[-1])
    return pooled(states, getattr(model.config, "num_register_tokens", 0))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("small", 224), ("small", 518), ("base", 224), ("base", 336)])
def test_a_png_gives_what_transformers_gives(name, size):
    name, stored = f"facebook/dinov2-{name}", (255 * picture(size)).astype(np.uint8)
    ours = measured(name, size, decode(saved(stored, "PNG")).pixels)
    difference = np.abs(ours - by_transformers(name, stored / 255)).max()
    print(f"{name} at {size}: {difference:.1e}")
    assert difference < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("size", [42, 112])
@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_a_classifier_that_transformers_saved_gives_what_it_gives(changes, size, tmp_path):
    from transformers import AutoModelForImageClassification

    folder, pixels = tiny_dinov2(tmp_path / "tiny", **changes), picture(size)
    AutoModelForImageClassification.from_pretrained(folder).save_pretrained(tmp_path, max_shard_size="30KB")
    np.testing.assert_allclose(measured(tmp_path, size, pixels), by_transformers(folder, pixels), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("small", 224), ("small", 700), ("base", 224)])
def test_the_recorded_memory_covers_the_peak(name, size, tmp_path):
    extractor = Dinov2Extractor(model=f"facebook/dinov2-{name}", size=size)
    peak = peak_bytes(extractor, tmp_path)
    assert peak < extractor.network.memory < 2 * peak
