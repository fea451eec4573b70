"""Build the ONNX graph of a vision transformer for one picture of one size, with its pooling.

The file's digest is recorded, so its bytes must not depend on the machine: no weight passes through BLAS.
In float32 it has only standard operators. At the default size, the fused ones of onnxruntime are no faster.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from distclass.errors import InputError
from distclass.images.runtime import require_size
from distclass.images.vit_checkpoint import Checkpoint

Array = NDArray[Any]
_ONNXRUNTIME = "com.microsoft"  # the domain of its own operators


def build(checkpoint: Checkpoint) -> ModelProto:
    model = ModelProto(ir_version=9, opset_import=[helper.make_opsetid("", 20)])
    if checkpoint.is_quantised:
        model.opset_import.add(domain=_ONNXRUNTIME, version=1)
    _Builder(checkpoint, model.graph).add_all()
    return model


def running_bytes(checkpoint: Checkpoint) -> int:
    """Bound the activations: some copies of a block's attention, and of its tokens at their widest."""
    config = checkpoint.config
    tokens = 1 + config.num_register_tokens + (checkpoint.feed.height // config.patch_size) ** 2
    return 4 * tokens * (4 * config.num_attention_heads * tokens + 8 * config.mlp_width)


class _Builder:
    """Tokens are a matrix, tokens x width, with any class token and registers first."""

    def __init__(self, checkpoint: Checkpoint, graph: GraphProto) -> None:
        self.checkpoint, self.graph = checkpoint, graph
        self.config, self.weight = checkpoint.config, checkpoint.weight
        self.width = self.config.hidden_size
        self.grid = checkpoint.feed.height // self.config.patch_size
        self.size, self.is_dinov2 = 0, checkpoint.extractor == "dinov2"

    def add_all(self) -> None:
        feed, blocks = self.checkpoint.feed, self.config.num_hidden_layers
        shape = 1, self.config.num_channels, feed.height, feed.width
        self.graph.name = self.checkpoint.extractor
        self.graph.input.append(helper.make_tensor_value_info(feed.name, TensorProto.FLOAT, shape))
        tokens, pooled = self.embedded(feed.name), {}
        quarters = {-(-blocks * quarter // 4) for quarter in (1, 2, 3, 4)} | {self.checkpoint.blocks}
        for block in range(self.checkpoint.blocks):
            name = f"encoder.layer.{block}"
            tokens = self.node("Add", tokens, self.attention(name, self.normalised(f"{name}.norm1", tokens)))
            tokens = self.node("Add", tokens, self.mlp(name, self.normalised(f"{name}.norm2", tokens)))
            if block + 1 in quarters:
                final = self.normalised("layernorm", tokens)
                pooled[f"block{block + 1}_mean"], pooled[f"block{block + 1}_std"] = self.moments(final)
        summary = self.node("Gather", final, [0]) if self.is_dinov2 else self.head(final)
        for name, vector in ({"class": summary} | pooled).items():
            self.graph.node.add(op_type="Identity", input=[vector], output=[name])
            self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, self.width)))

    def node(self, kind: str, *inputs: str | Array | list[int], **attributes: Any) -> str:
        """Add an operation, and give its result's name. Arrays and lists among the inputs become constants."""
        result = f"{kind}{len(self.graph.node)}"
        names = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        self.graph.node.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def constant(self, given: Array | list[int]) -> str:
        values = np.asarray(given)
        values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
        self.size += values.nbytes
        require_size(self.checkpoint.title, self.size)
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def layer(self, name: str, outputs: int, inputs: int, has_bias: bool = True) -> Array:
        """Read a linear layer as one matrix: a row an output, with the bias as the last column."""
        bias = self.weight(f"{name}.bias", outputs) if has_bias else np.zeros(outputs, np.float32)
        return np.column_stack([self.weight(f"{name}.weight", outputs, inputs), bias])

    def linear(self, tokens: str, layer: Array) -> str:
        """In int8, each output has a scale for its weights, and the tokens get one from their picture's range."""
        weights, bias = layer[:, :-1], layer[:, -1]
        if not self.checkpoint.is_quantised:
            return self.node("Gemm", tokens, weights, bias, transB=1)
        # Without VNNI, x86 adds two neighbours' products in 16 bits, so their sum must fit in a byte too.
        pairs = weights[:, :-1:2] + weights[:, 1::2]
        scales = np.maximum(abs(weights).max(axis=1), abs(pairs).max(axis=1, initial=1e-30)) / 127
        steps = np.rint(weights.T / scales).astype(np.int8)
        return self.node("DynamicQuantizeMatMul", tokens, steps, scales, "", bias, domain=_ONNXRUNTIME)

    def scaled(self, name: str, layer: Array) -> Array:
        """Fold DINOv2's LayerScale into the layer before it."""
        return layer * self.weight(f"{name}.lambda1", self.width)[:, None] if self.is_dinov2 else layer

    def normalised(self, name: str, tokens: str) -> str:
        scale, bias = (self.weight(f"{name}.{part}", self.width) for part in ("weight", "bias"))
        return self.node("LayerNormalization", tokens, scale, bias, epsilon=self.config.layer_norm_eps)

    def embedded(self, pixels: str) -> str:
        patch, channels, grid, width = self.config.patch_size, self.config.num_channels, self.grid, self.width
        name = "embeddings.patch_embeddings.projection"
        projection = self.weight(f"{name}.weight", width, channels, patch, patch).reshape(width, -1)
        classes = int(self.is_dinov2)  # DINOv2 also stores its positions as a batch of one
        positions = self.weight("embeddings.position_embeddings", *[1] * classes, None, width).reshape(
            -1, width
        )
        side = math.isqrt(max(1, len(positions) - classes))
        if len(positions) != classes + side**2:
            raise InputError(
                f"{self.checkpoint.title} was not trained on squares. Export it to ONNX, and use --extractor onnx."
            )
        places = positions[classes:].reshape(side, side, width)
        for _ in range(2):
            places = _resampled(places.swapaxes(0, 1), grid, self.checkpoint.has_registers)
        offsets = places.reshape(-1, width) + self.weight(f"{name}.bias", width)
        first = [self.weight("embeddings.cls_token", 1, 1, width)[0] + positions[0]] if classes else []
        if self.checkpoint.has_registers:
            first += [self.weight("embeddings.register_tokens", 1, self.config.num_register_tokens, width)[0]]
        patches = self.node("Reshape", pixels, [channels, grid, patch, grid, patch])
        patches = self.node("Reshape", self.node("Transpose", patches, perm=[1, 3, 0, 2, 4]), [grid**2, -1])
        return self.node("Concat", *first, self.node("Gemm", patches, projection, offsets, transB=1), axis=0)

    def attention(self, block: str, tokens: str) -> str:
        width = self.width
        layers = (
            self.layer(f"{block}.attention.attention.{part}", width, width, self.config.qkv_bias)
            for part in ("query", "key", "value")
        )
        mixed = self.attended(tokens, tokens, *layers)
        output = self.layer(f"{block}.attention.output.dense", width, width)
        return self.linear(mixed, self.scaled(f"{block}.layer_scale1", output))

    def head(self, tokens: str) -> str:
        """Pool as SigLIP does in place of a class token: a learnt probe attends to the patches."""
        width, name = self.width, "head.attention.in_proj"
        joined = np.column_stack(
            [self.weight(f"{name}_weight", 3 * width, width), self.weight(f"{name}_bias", 3 * width)]
        )
        probe = self.constant(self.weight("head.probe", 1, 1, width)[0])
        mixed = self.attended(probe, tokens, *np.split(joined, 3))
        pooled = self.linear(mixed, self.layer("head.attention.out_proj", width, width))
        return self.node("Add", pooled, self.mlp("head", self.normalised("head.layernorm", pooled)))

    def attended(self, asking: str, tokens: str, query: Array, key: Array, value: Array) -> str:
        """Apply multi-head attention, up to its output layer."""
        width, heads = self.width, self.config.num_attention_heads

        def by_head(source: str, layer: Array) -> str:
            split = self.node("Reshape", self.linear(source, layer), [0, heads, -1])
            return self.node("Transpose", split, perm=[1, 0, 2])

        # One joined product is slower, for the copies that part it again.
        queries, keys, values = map(
            by_head, (asking, tokens, tokens), (query / math.sqrt(width // heads), key, value)
        )
        scores = self.node("MatMul", queries, self.node("Transpose", keys, perm=[0, 2, 1]))
        mixed = self.node("MatMul", self.node("Softmax", scores), values)
        return self.node("Reshape", self.node("Transpose", mixed, perm=[1, 0, 2]), [-1, width])

    def mlp(self, block: str, tokens: str) -> str:
        width, inner = self.width, self.config.mlp_width
        if self.config.use_swiglu_ffn:
            both = self.layer(f"{block}.mlp.weights_in", 2 * inner, width)
            gate, hidden = self.linear(tokens, both[:inner]), self.linear(tokens, both[inner:])
            hidden = self.node("Mul", self.silu(gate), hidden)
            output = self.layer(f"{block}.mlp.weights_out", width, inner)
        else:
            hidden = self.linear(tokens, self.layer(f"{block}.mlp.fc1", inner, width))
            hidden = self.activated(hidden)
            output = self.layer(f"{block}.mlp.fc2", width, inner)
        output = self.scaled(f"{block}.layer_scale2", output)
        if not self.checkpoint.is_quantised:
            return self.linear(hidden, output)
        # A few tokens are huge here, and would take the whole range. So each is scaled on its own.
        peaks = self.node("Max", self.node("ReduceMax", hidden, [1]), np.ones(1))
        bias, output[:, -1] = output[:, -1].copy(), 0
        return self.node(
            "Add", self.node("Mul", self.linear(self.node("Div", hidden, peaks), output), peaks), bias
        )

    def activated(self, values: str) -> str:
        if (kind := self.config.hidden_act) == "silu":
            return self.silu(values)
        return self.node("Gelu", values, approximate=None if kind == "gelu" else "tanh")

    def silu(self, values: str) -> str:
        return self.node("Mul", values, self.node("Sigmoid", values))

    def moments(self, tokens: str) -> tuple[str, str]:
        """Give the mean and the standard deviation of the patches' tokens."""
        first = self.is_dinov2 + self.config.num_register_tokens
        patches = self.node("Slice", tokens, [first], [first + self.grid**2])
        mean = self.node("ReduceMean", patches, [0])
        apart = self.node("Sub", patches, mean)
        return mean, self.node("Sqrt", self.node("ReduceMean", self.node("Mul", apart, apart), [0]))


def _resampled(values: Array, length: int, antialias: bool) -> Array:
    """Resize along the first axis, as torch's bicubic `interpolate` does without aligned corners."""
    scale, last = len(values) / length, len(values) - 1
    stretch, a = (max(scale, 1), -0.5) if antialias else (1, -0.75)
    centres = (np.arange(length) + 0.5) * scale - 0.5
    result, total = np.zeros((length, *values.shape[1:])), np.zeros(length)
    reach = math.ceil(2 * stretch)
    for step in range(1 - reach, reach + 1):
        sources = np.floor(centres).astype(int) + step
        x = np.abs(sources - centres) / stretch
        weights = np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)) * (
            x < 2
        )
        if antialias:  # it leaves out what lies past the edge; the other repeats the edge
            weights *= (sources >= 0) & (sources <= last)
        result += weights[:, None, None] * values[sources.clip(0, last)]
        total += weights
    return result / total[:, None, None]
