"""Read and check a DINOv2 or a SigLIP as `transformers` saves it: its configuration, preprocessing and safetensors."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
import onnx  # noqa: F401 (it teaches numpy bfloat16)
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)
from safetensors import SafetensorError, safe_open

from distclass.errors import InputError
from distclass.images.hub import Repository
from distclass.images.runtime import Feed, require_size

_Json = TypeVar("_Json", bound=BaseModel)
_Spread = Annotated[FiniteFloat, Field(gt=0)]
_Activation = Literal["gelu", "gelu_pytorch_tanh", "silu"]
_TITLES = {"dinov2": "DINOv2", "siglip2": "SigLIP 2 of a fixed size"}
_TOWER = "vision_model"
_ONE = "Give config.json and the weights of one network, as `save_pretrained` writes them."
_AGAIN = (
    "Copy or download it again; for a hub name, first delete it from hub/ and assets/ in the hub's cache."
)


class _Architecture(BaseModel):
    model_type: str | None = None


class Config(BaseModel):
    """What matters of config.json, with the defaults that `transformers` assumes."""

    extractor: ClassVar = "dinov2"
    renamed: ClassVar[dict[str, str]] = {}  # parts of the weights' names, where they are not DINOv2's
    mean: ClassVar = [0.485, 0.456, 0.406]  # these two for a network that states no preprocessing
    std: ClassVar = [0.229, 0.224, 0.225]

    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    mlp_ratio: _Spread = 4
    hidden_act: _Activation = "gelu"
    layer_norm_eps: _Spread = 1e-6
    patch_size: PositiveInt = 14
    num_channels: Literal[1, 3] = 3
    qkv_bias: bool = True
    use_swiglu_ffn: bool = False
    num_register_tokens: NonNegativeInt = 0

    @property
    def mlp_width(self) -> int:
        width = int(self.hidden_size * self.mlp_ratio)
        return -(-(2 * width // 3) // 8) * 8 if self.use_swiglu_ffn else width


class _RegistersConfig(Config):
    patch_size: PositiveInt = 16
    num_register_tokens: NonNegativeInt = 4


class _SiglipConfig(Config):
    extractor: ClassVar = "siglip2"
    renamed: ClassVar = {
        "patch_embeddings.projection": "patch_embedding",
        "position_embeddings": "position_embedding.weight",
        r"\.layer\.": ".layers.",
        r"\.norm": ".layer_norm",
        "attention.attention.query": "self_attn.q_proj",
        "attention.attention.key": "self_attn.k_proj",
        "attention.attention.value": "self_attn.v_proj",
        "attention.output.dense": "self_attn.out_proj",
        "^layernorm": "post_layernorm",
    }
    mean: ClassVar = [0.5]
    std: ClassVar = [0.5]

    hidden_act: _Activation = "gelu_pytorch_tanh"
    patch_size: PositiveInt = 16
    intermediate_size: PositiveInt = 3072

    @model_validator(mode="before")
    @classmethod
    def _of_the_tower(cls, given: dict[str, Any]) -> Any:
        return given.get("vision_config", given)

    @property
    def mlp_width(self) -> int:
        return self.intermediate_size


# By model_type, which is also the prefix of a DINOv2's weights under a classifier
_CONFIGS: dict[str | None, type[Config]] = {
    "dinov2": Config,
    "dinov2_with_registers": _RegistersConfig,
    "siglip": _SiglipConfig,
    "siglip_vision_model": _SiglipConfig,
}


class _Preprocessing(BaseModel):
    do_rescale: bool = True
    rescale_factor: _Spread | None = None
    # Other families' processors have these, which would change what the network is fed.
    rescale_offset: Literal[False] = False
    do_flip_channel_order: Literal[False] = False
    do_normalize: bool = True
    image_mean: FiniteFloat | list[FiniteFloat] | None = None
    image_std: _Spread | list[_Spread] | None = None


class _Index(BaseModel):
    weight_map: dict[str, Annotated[str, Field(pattern=r"^[^/\\]+$")]]


class Checkpoint:
    """All that the configuration decides is checked before the weights are downloaded."""

    def __init__(
        self, extractor: str, model: str, size: int, blocks: int | None = None, precision: str = "float32"
    ) -> None:
        self.extractor, self.is_quantised = extractor, precision == "int8"
        self._repository = Repository(f"{extractor}.model", model)
        self.title = self._repository.title
        self.config = self._read_config()
        patch = self.config.patch_size
        if size % patch:
            nearest = " or ".join(
                str(side) for side in (size // patch * patch, (size // patch + 1) * patch) if side
            )
            raise InputError(
                f"{extractor}.size cannot be {size}: it should be a multiple of {patch}, such as {nearest}."
            )
        whole = self.config.num_hidden_layers
        self.blocks = blocks or whole  # that are run
        if self.blocks > whole:
            raise InputError(f"{extractor}.blocks cannot be {blocks}: {self.title} has {whole} blocks.")
        self.feed = self._read_feed(size)
        self._stored: dict[str, tuple[Any, str]] = {}
        for file in self._weight_files():
            with _reading(file):
                opened = safe_open(file, "np")
            for key in opened.keys():  # noqa: SIM118 (it is no mapping)
                prefix, _, rest = key.partition(".")
                self._stored[rest if prefix in (*_CONFIGS, _TOWER) else key] = opened, key
        if self._renamed(f"encoder.layer.{whole}.norm1.weight") in self._stored:
            raise InputError(
                f"{self.title} has weights for more than the {whole} blocks of its config.json. {_ONE}"
            )

    def weight(self, name: str, *shape: int | None) -> NDArray[np.float32]:
        """Read a weight, which must have this shape. None stands for any length."""
        if (name := self._renamed(name)) not in self._stored:
            raise InputError(f"{self.title} lacks the weight {name!r}. {_ONE}")
        opened, key = self._stored[name]
        stored = opened.get_slice(key)
        found = tuple(stored.get_shape())
        if len(found) != len(shape) or any(
            due not in (None, it) for due, it in zip(shape, found, strict=True)
        ):
            raise InputError(f"{self.title} has {name!r} in the shape {found}, not {shape}. {_ONE}")
        if stored.get_dtype() not in ("F64", "F32", "F16", "BF16"):
            raise InputError(f"{self.title} is quantised to {stored.get_dtype()}. Give the original weights.")
        values = opened.get_tensor(key).astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise InputError(f"{self.title} has NaN or infinite values in {name!r}. {_AGAIN}")
        return values

    def _renamed(self, name: str) -> str:
        for pattern, own in self.config.renamed.items():
            name = re.sub(pattern, own, name)
        return name

    def _read_config(self) -> Config:
        family = _TITLES[self.extractor]
        if (file := self._repository.find("config.json")) is None:
            raise InputError(
                f"{self.title} has no config.json. Give a {family} as `save_pretrained` writes it."
            )
        known = _CONFIGS.get(kind := _parsed(file, _Architecture).model_type)
        if not known or known.extractor != self.extractor:
            cure = (
                f"Use --extractor {known.extractor}."
                if known
                else "Export it to ONNX, and use --extractor onnx."
            )
            raise InputError(
                f"{self.title} is no {family} in the format of transformers: its model_type is {kind!r}. {cure}"
            )
        self.has_registers = known is _RegistersConfig
        config = _parsed(file, known)
        width, heads = config.hidden_size, config.num_attention_heads
        if width % heads:
            raise InputError(
                f"{str(file)!r} has {heads} heads, which do not divide the width of {width}. {_AGAIN}"
            )
        a_block = width * (4 * width + (2 + config.use_swiglu_ffn) * config.mlp_width)
        require_size(self.title, 4 * a_block * config.num_hidden_layers)
        return config

    def _read_feed(self, size: int) -> Feed:
        file, channels = self._repository.find("preprocessor_config.json"), self.config.num_channels
        given = _parsed(file, _Preprocessing) if file else _Preprocessing()
        # Our pixels run from 0 to 1, and the network's from 0 to `white`.
        white = 255 * (given.rescale_factor or 1 / 255) if given.do_rescale else 255
        white = 1 if math.isclose(white, 1, rel_tol=1e-4) else white
        if not given.do_normalize:
            given = _Preprocessing(image_mean=0, image_std=1)

        def per_channel(values: float | list[float] | None, usual: list[float]) -> list[float]:
            listed = (np.ravel(usual if values is None else values) / white).tolist()
            if len(listed) not in (1, 3):
                raise InputError(
                    f"{str(file)!r} should have one or three means and deviations, not {listed}."
                )
            return listed if len(listed) == channels else [float(np.mean(listed))] * channels

        mean = per_channel(given.image_mean, self.config.mean)
        return Feed("pixels", size, size, mean, per_channel(given.image_std, self.config.std))

    def _weight_files(self) -> Iterator[Path]:
        file = self._repository.find(
            "model.safetensors", "model.safetensors.index.json", only=_TOWER * (self.extractor == "siglip2")
        )
        if file is None:
            raise InputError(
                f"{self.title} has no model.safetensors. Pickled weights, such as pytorch_model.bin, can run code "
                "and are never read. If you trust them, convert them with transformers, "
                "`AutoModel.from_pretrained(NAME).save_pretrained(FOLDER)`, and give that folder."
            )
        if file.suffix != ".json":
            yield file
            return
        for name in sorted(set(_parsed(file, _Index).weight_map.values())):
            if (shard := self._repository.find(name)) is None:
                raise InputError(f"{self.title} lacks {name!r}, which its index lists. {_AGAIN}")
            yield shard


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise InputError(f"{str(file)!r} cannot be read: {error}. {_AGAIN}") from None


def _parsed(file: Path, kind: type[_Json]) -> _Json:
    try:
        with _reading(file):
            return kind.model_validate_json(file.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise InputError(f"{str(file)!r} cannot be read: {problem['msg']}. {_AGAIN}") from None
        raise InputError(
            f"{str(file)!r} has an unusable {problem['loc'][0]}: {problem['msg']}. "
            "Correct it, or export the network to ONNX and use --extractor onnx."
        ) from None
