"""Tiny networks with random weights, in the formats that users give."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

WIDTH = 16


def tiny_dinov2(folder, seed=0, **changes) -> Path:
    """A folder for `dinov2.model`, which gives 9 x 16 features. `changes` go into its config.json."""
    config = {
        "model_type": "dinov2",
        "hidden_size": WIDTH,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "mlp_ratio": 4,
        "patch_size": 14,
        "image_size": 70,
        "layer_norm_eps": 1e-6,
    } | changes
    random, weights = np.random.RandomState(seed), {}  # whose stream no release of numpy changes
    width, patch = config["hidden_size"], config["patch_size"]

    def add(name, *shape, around=0.0, spread=0.3):
        weights[name] = random.uniform(around - spread, around + spread, shape).astype(np.float32)

    def layer(name, *shape, bias=True):
        add(f"{name}.weight", *shape, spread=2 / np.sqrt(np.prod(shape[1:])), around=float(len(shape) == 1))
        if bias:
            add(f"{name}.bias", shape[0])

    add("embeddings.cls_token", 1, 1, width)
    add("embeddings.mask_token", 1, width)
    add("embeddings.position_embeddings", 1, 1 + (config["image_size"] // patch) ** 2, width)
    if config["model_type"] == "dinov2_with_registers":
        add("embeddings.register_tokens", 1, config["num_register_tokens"], width)
    layer("embeddings.patch_embeddings.projection", width, config.get("num_channels", 3), patch, patch)
    layer("layernorm", width)
    for block in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        for part in ("query", "key", "value"):
            layer(f"{block}.attention.attention.{part}", width, width, bias=config.get("qkv_bias", True))
        layer(f"{block}.attention.output.dense", width, width)
        for half in (1, 2):
            layer(f"{block}.norm{half}", width)
            add(f"{block}.layer_scale{half}.lambda1", width, around=0.4)
        if config.get("use_swiglu_ffn"):
            inner = 8 * int(np.ceil(width / 3))
            layer(f"{block}.mlp.weights_in", 2 * inner, width)
            layer(f"{block}.mlp.weights_out", width, inner)
        else:
            layer(f"{block}.mlp.fc1", 4 * width, width)
            layer(f"{block}.mlp.fc2", width, 4 * width)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def tiny_siglip(folder) -> Path:
    """A folder for `siglip2.model`, with a text tower before the vision tower and one more weight after it."""
    random, inner = np.random.RandomState(0), 3 * WIDTH
    layers = {"embeddings.patch_embedding": (WIDTH, 3, 14, 14), "post_layernorm": (WIDTH,)}
    layers |= {"head.layernorm": (WIDTH,), "head.attention.out_proj": (WIDTH, WIDTH)}
    for block in (blocks := [f"encoder.layers.{number}" for number in range(4)]):
        layers |= {f"{block}.self_attn.{part}_proj": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
        layers |= {f"{block}.layer_norm{half}": (WIDTH,) for half in (1, 2)}
    for block in (*blocks, "head"):
        layers |= {f"{block}.mlp.fc1": (inner, WIDTH), f"{block}.mlp.fc2": (WIDTH, inner)}
    shapes = {"embeddings.position_embedding.weight": (25, WIDTH), "head.probe": (1, 1, WIDTH)}
    shapes |= {
        "head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "head.attention.in_proj_bias": (3 * WIDTH,),
    }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    shapes = {f"vision_model.{name}": shape for name, shape in shapes.items()}
    shapes |= {"text_model.head.weight": (300, 300), "weight_after": (7,)}
    weights = {name: random.uniform(-0.3, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    weights |= {name: 1 + values for name, values in weights.items() if "norm" in name and "weight" in name}
    tower = {
        "hidden_size": WIDTH,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "intermediate_size": inner,
    }
    config = {"model_type": "siglip", "vision_config": tower | {"patch_size": 14, "image_size": 70}}
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def tiny_onnx(file, seed=0) -> Path:
    """A file for `onnx.model`: a convolution of 32 x 32 colour pictures, which gives 8 features."""
    kernel = np.random.RandomState(seed).uniform(-0.5, 0.5, (8, 3, 4, 4)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["sums"], strides=[4, 4]),
        helper.make_node("Tanh", ["sums"], ["map"]),
        helper.make_node("GlobalAveragePool", ["map"], ["means"]),
        helper.make_node("Flatten", ["means"], ["embedding"]),
    ]
    return save_onnx(file, onnx_model(nodes, ["batch", 3, 32, 32], ["embedding"], {"kernel": kernel}))


def onnx_model(nodes, shape, outputs, weights=None, kind=TensorProto.FLOAT):
    """A model whose input is called image. onnxruntime infers the types of its outputs."""
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("image", kind, shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in (weights or {}).items()],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def save_onnx(file, model) -> Path:
    file = Path(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(model.SerializeToString())
    return file


def loaded(extractor):
    extractor.load(extractor.fetch())
    return extractor


def peak_bytes(extractor, folder):
    """How much a fresh process grows, at most, by loading the network and running it."""
    (folder / "stored.onnx").write_bytes(extractor.fetch())
    script = """if True:
        import pathlib, re, sys, numpy
        from distclass.images.extractors.onnx_file import OnnxExtractor
        def kilobytes(key):  # getrusage would count the parent's peak
            return int(re.search(key + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
        pixels, extractor = numpy.ones((int(sys.argv[2]),) * 2, "f"), OnnxExtractor()
        before = kilobytes("VmRSS")
        extractor.load(pathlib.Path(sys.argv[1]).read_bytes())
        for _ in range(3):
            extractor.compute(pixels)
        print(1024 * (kilobytes("VmHWM") - before))
    """
    command = [sys.executable, "-c", script, folder / "stored.onnx", str(extractor.network.side)]
    peak = int(subprocess.check_output(command))
    print(f"{extractor}: {peak / 1e6:.0f} MB of the recorded {extractor.network.memory / 1e6:.0f}")
    return peak
