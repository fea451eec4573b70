"""The onnx extractor, on the kinds of file that exporters write."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from distclass.errors import InputError
from distclass.images.extractors.onnx_file import OnnxExtractor
from distclass.images.geometry import resized
from tests.images.networks import loaded, onnx_model, peak_bytes, save_onnx, tiny_onnx

PIXELS = np.random.default_rng(0).random((8, 8, 3), np.float32)
FLATTEN = make_node("Flatten", ["image"], ["out"])
SHAPE = [1, 3, 8, 8]
SECRET = np.array([3, 5], np.float32)


@pytest.fixture
def extractor(tmp_path):
    def of(model, **settings):
        return loaded(OnnxExtractor(model=save_onnx(tmp_path / "net/model.onnx", model), **settings))

    return of


def test_a_convolution_gives_what_numpy_gives(tmp_path):
    file, pixels = tiny_onnx(tmp_path / "tiny.onnx"), np.random.default_rng(1).random((32, 32, 3), np.float32)
    kernel = numpy_helper.to_array(onnx.load(file).graph.initializer[0])
    patches = ((pixels - [0.4, 0.5, 0.6]) / 0.5).reshape(8, 4, 8, 4, 3)
    extractor = loaded(OnnxExtractor(model=file, mean=[0.4, 0.5, 0.6], std=0.5))
    expected = np.tanh(np.einsum("yixjc,fcij->fyx", patches, kernel)).mean(axis=(1, 2))
    np.testing.assert_allclose(extractor.measure(pixels), expected, atol=1e-5)
    assert extractor.feature_names == [f"embedding_{index}" for index in range(8)]


def test_the_record_follows_the_weights_and_the_normalisation_but_not_the_path(tmp_path):
    def record(name, seed=0, **settings):
        return loaded(OnnxExtractor(model=tiny_onnx(tmp_path / name, seed), **settings)).network

    assert record("a") == record("b", size=32, mean=[0, 0, 0])
    assert (record("a").digest[:16], record("a").memory) == ("4c3bc8d4121b1aa6", 103_293_966)
    assert len({it.digest for it in (record("a"), record("a", seed=1), record("a", std=2))}) == 3


@pytest.mark.parametrize(
    ("shape", "size", "sides", "axes"),
    [
        ([1, 3, 8, 8], None, (8, 8), (2, 0, 1)),
        ([4, 3, 8, 8], 8, (8, 8), (2, 0, 1)),
        (["n", 3, 6, 10], None, (6, 10), (2, 0, 1)),
        ([-1, 3, "h", "w"], 5, (5, 5), (2, 0, 1)),
        ([None, 3, 6, "w"], None, (6, 6), (2, 0, 1)),
        (["n", "c", "h", "w"], None, (224, 224), (2, 0, 1)),
        (None, 5, (5, 5), (2, 0, 1)),
        (["n", 6, 10, 3], None, (6, 10), (0, 1, 2)),
        (["n", "h", "w", 3], 5, (5, 5), (0, 1, 2)),
    ],
)
def test_the_picture_is_fed_in_the_files_layout(shape, size, sides, axes, extractor):
    values = extractor(onnx_model([FLATTEN], shape, ["out"]), size=size).measure(PIXELS)
    np.testing.assert_array_equal(values, resized(PIXELS, sides).transpose(axes).ravel())


@pytest.mark.parametrize("shape", [[1, 1, 8, 8], [1, 8, 8, 1], ["n", "c", "h", "w"]])
def test_a_network_of_one_channel_gets_grey(shape, extractor):
    nodes = [make_node("Reshape", ["image", "shape"], ["out"])]
    values = extractor(onnx_model(nodes, shape, ["out"], {"shape": [1, 64]}), size=8).measure(PIXELS)
    np.testing.assert_allclose(values, (PIXELS @ [0.299, 0.587, 0.114]).ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(TensorProto.FLOAT16, PIXELS.astype(np.float16)), (TensorProto.UINT8, np.rint(255 * PIXELS))],
)
def test_the_picture_is_fed_in_the_files_type(kind, expected, extractor):
    values = extractor(onnx_model([FLATTEN], [1, 8, 8, 3], ["out"], kind=kind)).measure(PIXELS)
    np.testing.assert_array_equal(values, expected.ravel())


@pytest.mark.parametrize(("version", "opset"), [(3, 8), (9, 17)])
def test_weights_may_be_listed_as_inputs(version, opset, extractor):
    nodes = [make_node("Mul", ["image", "two"], ["twice"]), make_node("Flatten", ["twice"], ["out"])]
    model = onnx_model(nodes, [1, 8, 8, 3], ["out"], {"two": np.float32([2])})
    model.graph.input.insert(0, helper.make_tensor_value_info("two", TensorProto.FLOAT, [1]))
    model.ir_version, model.opset_import[0].version = version, opset
    np.testing.assert_array_equal(extractor(model).measure(PIXELS), 2 * PIXELS.ravel())


@pytest.mark.parametrize("channels_last", [False, True])
def test_maps_and_tokens_are_pooled(channels_last, extractor):
    nodes = [
        make_node("Transpose", ["image"], ["first"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        make_node("Transpose", ["first"], ["last"], perm=[0, 2, 3, 1]),
        make_node("Reshape", ["last", "shape"], ["tokens"]),
        make_node("GlobalMaxPool", ["first"], ["peaks"]),
        make_node("ReduceMin", ["first"], ["least"], keepdims=0),
    ]
    shape, outputs = [1, 8, 8, 3] if channels_last else SHAPE, ["first", "last", "tokens", "peaks", "least"]
    made, means = (
        extractor(onnx_model(nodes, shape, outputs, {"shape": [1, 64, 3]})),
        PIXELS.mean(axis=(0, 1)),
    )
    expected = {
        "first.mean": means,
        "last.mean": means,
        "tokens.first": PIXELS[0, 0],
        "tokens.mean": means,
        "peaks": PIXELS.max(axis=(0, 1)),
        "least": [PIXELS.min()],
    }
    assert made.network.outputs == [(name, len(values)) for name, values in expected.items()]
    np.testing.assert_allclose(made.measure(PIXELS), np.concatenate(list(expected.values())), atol=1e-6)


@pytest.mark.parametrize("batch", ["n", 2, 4])
@pytest.mark.parametrize("order", [[0, 2, 1], [2, 0, 1], [0, 1, 2], [1, 0, 2], [2, 1, 0]])
@pytest.mark.parametrize("width", [4, 7])
def test_tokens_are_pooled_in_any_order_of_axes(width, order, batch, extractor):
    kernel = np.random.default_rng(0).normal(size=(width, 3, 4, 4)).astype(np.float32)
    nodes = [
        make_node("Conv", ["image", "kernel"], ["map"], strides=[4, 4]),
        make_node("Reshape", ["map", "shape"], ["flat"]),
        make_node("Transpose", ["flat"], ["out"], perm=order),
    ]
    made = extractor(onnx_model(nodes, [batch, 3, 8, 8], ["out"], {"kernel": kernel, "shape": [0, 0, -1]}))
    tokens = np.einsum("yixjc,fcij->yxf", PIXELS.reshape(2, 4, 2, 4, 3), kernel).reshape(4, width)
    np.testing.assert_allclose(made.measure(PIXELS), np.r_[tokens[0], tokens.mean(axis=0)], atol=1e-5)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (0.5, [0.5]),
        ("0.5", [0.5]),
        ((1, 2, 3), [1, 2, 3]),
        ("1,2,3", [1, 2, 3]),
        ("[1, 2, 3]", [1, 2, 3]),
        (np.ones(3), [1, 1, 1]),
    ],
)
def test_a_mean_is_a_number_a_list_or_text(given, read):
    settings = OnnxExtractor(mean=given, std=given).settings
    assert settings["mean"] == settings["std"] == read
    assert OnnxExtractor(**settings).settings == settings


@pytest.mark.parametrize(
    "settings", [{"std": 0}, {"mean": "a,b"}, {"mean": "nan"}, {"mean": ""}, {"size": 0}]
)
def test_an_impossible_setting_is_refused(settings):
    with pytest.raises(InputError, match=f"onnx.{next(iter(settings))} cannot be"):
        OnnxExtractor(**settings)


def one_node(kind, *others, shape=SHAPE, weights=None, **attributes):
    return onnx_model([make_node(kind, ["image", *others], ["out"], **attributes)], shape, ["out"], weights)


def two_inputs():
    model = one_node("Add", "mask")
    model.graph.input.append(helper.make_tensor_value_info("mask", TensorProto.FLOAT, SHAPE))
    return model


def detector():
    nodes = [
        make_node("ReduceMax", ["image"], ["peaks"], axes=[0, 1, 3], keepdims=0),
        make_node("Greater", ["peaks", "level"], ["found"]),
        make_node("NonZero", ["found"], ["out"]),
    ]
    return onnx_model(nodes, SHAPE, ["out"], {"level": np.float32(0.7)})


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (one_node("Relu"), {"size": 9}, "takes 8 x 8 pixels. Leave onnx.size out"),
        (one_node("Relu"), {"mean": "1,2"}, "onnx.mean has 2 numbers"),
        (one_node("Relu", shape=[1, 1, 8, 8]), {"std": [1, 2, 3]}, "takes grey pictures"),
        (one_node("Relu", shape=[1, 4, 8, 8]), {}, "1 or 3 channels"),
        (one_node("Relu", shape=[1, 64]), {}, r"in the shape \[1, 64\]"),
        (onnx_model([FLATTEN], SHAPE, ["out"], kind=TensorProto.INT64), {}, "floats or uint8"),
        (onnx_model([FLATTEN], SHAPE, ["out"], kind=TensorProto.UINT8), {"std": 2}, "bytes from 0 to 255"),
        (one_node("Invented"), {}, "Invented.* standard operators"),
        (two_inputs(), {}, "'image', 'mask'.* only input"),
        (one_node("Cast", to=TensorProto.STRING), {}, "no array of numbers"),
        (one_node("SequenceConstruct"), {}, "no array of numbers"),
        (
            one_node("Reshape", "to", shape=[1, 3, "h", "w"], weights={"to": [1, 7]}),
            {},
            "224 x 224.* Set onnx.size",
        ),
        (one_node("Transpose", perm=[2, 3, 0, 1]), {}, "batch as the first axis"),
        (one_node("Log"), {"mean": 0.5}, "NaN"),
        (one_node("RandomUniformLike"), {}, "evaluation mode"),
        (detector(), {}, "varies in length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_network_is_refused_in_our_words_alone(model, settings, message, extractor, capfd):
    with pytest.raises(InputError, match=message):
        extractor(model, **settings)
    assert capfd.readouterr() == ("", "")


def test_what_is_no_onnx_file_is_refused(tmp_path):
    whole, file = tiny_onnx(tmp_path / "tiny.onnx").read_bytes(), tmp_path / "other"
    for model, message in (None, "--set onnx.model="), (file, "not a file"), (tmp_path, "not a file"):
        with pytest.raises(InputError, match=message):
            OnnxExtractor(model=model).fetch()
    for content in b"", whole[:500], b"PK\x03\x04 a checkpoint of torch", b"version https://git-lfs":
        file.write_bytes(content)
        with pytest.raises(InputError, match="damaged, or no ONNX file"):
            OnnxExtractor(model=file).fetch()
    os.truncate(file, 2**31)
    with pytest.raises(InputError, match="at most 2 GB"):
        OnnxExtractor(model=file).fetch()


PLACES = ["initializer", "attribute", "subgraph", "function", "default", "sparse", "sparse attribute"]


def with_external(place, location, **entries):
    """A model whose output is a tensor that lies in another file."""
    tensor = TensorProto(
        name="kept", data_type=TensorProto.FLOAT, dims=[2], data_location=TensorProto.EXTERNAL
    )
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.arange(2)), [2])
    model = onnx_model([], SHAPE, ["out"], {"yes": True, "one": np.float32(1)})
    graph, constant = model.graph, make_node("Constant", [], ["kept"], value=tensor)
    if place == "initializer":
        graph.initializer.append(tensor)
    elif place == "sparse":
        graph.sparse_initializer.append(sparse)
    elif place == "attribute":
        graph.node.append(constant)
    elif place == "sparse attribute":
        graph.node.append(make_node("Constant", [], ["kept"], sparse_value=sparse))
    elif place == "subgraph":
        result = helper.make_tensor_value_info("inner", TensorProto.FLOAT, [2])
        branch = helper.make_graph([make_node("Abs", ["kept"], ["inner"])], "branch", [], [result], [tensor])
        branch.initializer[0].name = branch.node[0].input[0] = "hidden"
        graph.node.append(make_node("If", ["yes"], ["kept"], then_branch=branch, else_branch=branch))
    else:
        function = helper.make_function("lab", "Kept", [], ["kept"], [constant], model.opset_import)
        if place == "default":
            function.attribute_proto.append(constant.attribute[0])
            function.node[0].attribute[0].ClearField("t")
            function.node[0].attribute[0].ref_attr_name = "value"
        model.functions.append(function)
        model.opset_import.add(domain="lab", version=1)
        graph.node.append(make_node("Kept", [], ["kept"], domain="lab"))
    graph.node.append(make_node("Mul", ["kept", "one"], ["out"]))
    return model


@pytest.mark.parametrize("place", PLACES)
def test_weights_in_its_folder_are_embedded(place, tmp_path):
    file = save_onnx(tmp_path / "model.onnx", with_external(place, "parts/weights.bin", offset=3, length=8))
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/weights.bin").write_bytes(b"abc" + SECRET.tobytes() + b"def")
    extractor = OnnxExtractor(model=file)
    content = extractor.fetch()
    (tmp_path / "parts/weights.bin").unlink()
    extractor.load(content)
    assert b"weights.bin" not in content
    np.testing.assert_array_equal(extractor.measure(PIXELS), SECRET)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "linked/secret"])
def test_nothing_outside_its_folder_is_read(place, location, extractor, tmp_path):
    SECRET.tofile(tmp_path / "secret")
    (tmp_path / "net").mkdir()
    (tmp_path / "net/link").symlink_to(tmp_path / "secret")
    (tmp_path / "net/linked").symlink_to(tmp_path)
    with pytest.raises(InputError, match="nothing outside its folder"):
        extractor(with_external(place, location.format(tmp_path)))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("location", ["secret", "../{0.name}/secret", "{0}/secret"])
def test_a_stored_file_that_refers_to_another_is_not_loaded(place, location, tmp_path, monkeypatch):
    extractor = OnnxExtractor(model=tiny_onnx(tmp_path / "tiny.onnx"))
    model = with_external(place, location.format(tmp_path))
    model.metadata_props.extend(onnx.load_from_string(extractor.fetch()).metadata_props)
    SECRET.tofile(tmp_path / "secret")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="refers to other files"):
        extractor.load(model.SerializeToString())


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent", {}, "missing"),
        ("pipe", {}, "missing"),
        ("weights", {"length": 9}, "too short"),
        ("weights", {"offset": -1}, "too short"),
        ("weights", {"offset": "x"}, "damaged"),
        ("weights", {"length": 4}, "cannot be loaded"),
        ("huge", {}, "at most 2 GB"),
    ],
)
def test_a_damaged_reference_is_refused(location, entries, message, tmp_path):
    SECRET.tofile(tmp_path / "weights")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2**31)
    file = save_onnx(tmp_path / "model.onnx", with_external("initializer", location, **entries))
    with pytest.raises(InputError, match=message):
        OnnxExtractor(model=file).fetch()


def test_the_file_may_be_a_link_as_in_the_hubs_cache(tmp_path):
    blob, link = tiny_onnx(tmp_path / "blobs/0a1b"), tmp_path / "model.onnx"
    link.symlink_to("blobs/0a1b")
    assert OnnxExtractor(model=link).fetch() == OnnxExtractor(model=blob).fetch()


def test_onnxruntime_starts_no_thread_and_sends_no_telemetry(tmp_path):
    script = """if True:
        import os, sys, onnx
        from distclass.images.extractors.onnx_file import OnnxExtractor
        extractor, threads = OnnxExtractor(model=sys.argv[1]), len(os.listdir("/proc/self/task"))
        extractor.load(extractor.fetch())
        print(len(os.listdir("/proc/self/task")) - threads, os.environ["ORT_DISABLE_TELEMETRY"])
    """
    command = [sys.executable, "-c", script, tiny_onnx(tmp_path / "tiny.onnx")]
    variables = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0 1\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(("size", "channels", "kind"), [(512, 64, "f4"), (8, 900, "f4"), (8, 900, "f2")])
def test_the_recorded_memory_covers_the_peak(size, channels, kind, tmp_path):
    random, nodes, weights = np.random.default_rng(0), [], {}
    for before, after in zip(["image", "a", "b", "c"], "abcd", strict=True):
        shape = channels, 3 if before == "image" else channels, 3, 3
        weights[f"{after}.kernel"] = random.uniform(-0.01, 0.01, shape).astype(kind)
        nodes.append(make_node("Conv", [before, f"{after}.kernel"], [after], pads=[1] * 4))
    nodes.append(make_node("Concat", ["a", "d"], ["out"], axis=1))
    model = onnx_model(
        nodes, [1, 3, size, size], ["out"], weights, helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    )
    extractor = OnnxExtractor(model=save_onnx(tmp_path / "model.onnx", model))
    peak = peak_bytes(extractor, tmp_path)
    assert peak < extractor.network.memory < 2 * peak


def transformer(width, extra, order, mixed):
    """Give a network of 64 patches and `extra` tokens with strong positions, and its tokens for a picture."""
    random, count = np.random.default_rng(0), 64 + extra
    mixing = random.normal(size=(64, count)) if mixed else np.eye(64, count, extra) + 0.002
    weights = {
        "kernel": random.normal(size=(width, 3, 1, 1)).astype(np.float32),
        "mixing": mixing.astype(np.float32),
        "places": 9 * random.normal(size=(width, count)).astype(np.float32),
    }
    nodes = [
        make_node("Conv", ["image", "kernel"], ["map"]),
        make_node("Reshape", ["map", "shape"], ["flat"]),
        make_node("MatMul", ["flat", "mixing"], ["mixed"]),
        make_node("Add", ["mixed", "places"], ["tokens"]),
        make_node("Transpose", ["tokens"], ["out"], perm=order),
    ]
    tokens = (weights["kernel"][..., 0, 0] @ PIXELS.reshape(64, 3).T @ mixing + weights["places"]).T
    return onnx_model(nodes, SHAPE, ["out"], weights | {"shape": [0, 0, -1]}), tokens


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
@pytest.mark.parametrize(
    ("width", "extra", "mixed"),
    [(16, 1, False), (64, 5, False), (65, 0, False), (96, 0, False), (96, 1, True)],
)
def test_tokens_with_positions_are_told_from_their_width(width, extra, mixed, order, extractor):
    model, tokens = transformer(width, extra, order, mixed)
    np.testing.assert_allclose(
        extractor(model).measure(PIXELS), np.r_[tokens[0], tokens.mean(axis=0)], atol=1e-4
    )


def test_tokens_without_a_place_are_refused_only_in_an_unusual_shape(extractor):
    assert len(extractor(transformer(64, 1, [0, 2, 1], mixed=True)[0]).feature_names) == 2 * 64
    assert len(extractor(transformer(64, 36, [0, 2, 1], mixed=True)[0]).feature_names) == 2 * 64
    with pytest.raises(InputError, match=r"\[1, 64, 65\], whose tokens cannot be told"):
        extractor(transformer(64, 1, [0, 1, 2], mixed=True)[0])
