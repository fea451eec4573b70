"""Which settings are tried, and in what order of preference."""

from dataclasses import dataclass
from itertools import product
from math import log2, prod
from typing import Annotated, Literal

from pydantic import Field

from distclass.errors import InputError
from distclass.kernels.svm.functions import Kernel
from distclass.members.protocol import Params
from distclass.options.settings import Count, Grid, Positive, Section, Single, refuse_oversized_grid

_KEYS_OF = {
    "linear": (),
    "rbf": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "sigmoid": ("gamma", "coef0"),
}
_COSTS = (0.25, 1.0, 4.0, 16.0, 64.0)
# Strongly correlated features hide their signal in faint directions, which only a smooth kernel with a high C
# reaches. Such solves are slow, so they are tried where there are few rows.
_HIGH_COSTS, _FEW_ROWS, _SMOOTH_GAMMA = (256.0, 1024.0), 2000, 1 / 4
# In units of 1 / the summed variance of the features, which makes the defaults fit any scale and width.
_GAMMAS = {"rbf": (1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 8), "poly": (1 / 4, 1), "sigmoid": (1 / 16, 1 / 4)}
_THRIFTY_GAMMAS = (
    _GAMMAS["rbf"],
    (1 / 16, 1 / 4, 1, 4),
    (1 / 4, 1),
)  # the default grid at each step of thrift


class SVMSettings(Section):
    kernel: Grid[Literal["linear", "poly", "rbf", "sigmoid"]] | None = None
    """The kernel. Default: linear and rbf."""
    C: Grid[Annotated[float, Field(gt=0, le=1e12)]] | None = None
    """The cost of an error, as in scikit-learn."""
    gamma: Grid[Positive] | None = None
    """The kernel's scale, as in scikit-learn."""
    degree: Grid[Annotated[int, Field(ge=1, le=100)]] | None = None
    """The degree of `poly`. Default: 2, 3."""
    coef0: Grid[float] | None = None
    """The constant of `poly` (1) and `sigmoid` (0)."""
    max_rows: Single[Count] = 60_000
    """Past this, each cluster of rows gets its own SVM."""

    @property
    def is_default(self) -> bool:
        """Whether the grid is left to us."""
        return not (self.kernel or self.C or self.gamma or self.degree or self.coef0)

    def idle_keys(self) -> list[str]:
        used = {key for name in _kernel_names(self) for key in _KEYS_OF[name]}
        return [key for key in _KEYS_OF["poly"] if getattr(self, key) and key not in used]


@dataclass(frozen=True)
class Path:
    """One kernel and its ascending values of C, which are solved together."""

    kernel: Kernel
    costs: tuple[float, ...]
    is_default: bool = False  # then it is judged by log loss, and may end early

    @classmethod
    def of(cls, params: Params) -> "Path":
        return cls(Kernel.of(params), (params["C"],))

    @property
    def settings(self) -> list[Params]:
        shape = {key: getattr(self.kernel, key) for key in _KEYS_OF[self.kernel.kernel]}
        return [{"kernel": self.kernel.kernel, "C": cost, **shape} for cost in self.costs]


def paths(settings: SVMSettings, spread: float, rows: int, thrift: int = 0) -> list[Path]:
    """The grid, simplest first: among equally accurate settings, the first wins."""
    unit = 2.0 ** -round(log2(spread)) if spread > 1e-30 else 1.0
    axes = {name: _axes(settings, name, unit) for name in _kernel_names(settings)}
    if thrift and settings.is_default:
        axes = {"rbf": {"C": [1.0, 4.0, 16.0], "gamma": [gamma * unit for gamma in _THRIFTY_GAMMAS[thrift]]}}
    refuse_oversized_grid("svm", sum(prod(map(len, values.values())) for values in axes.values()))
    found = []
    for name, values in axes.items():
        for shape in product(*(values[key] for key in _KEYS_OF[name])):
            kernel = Kernel.of({"kernel": name, **dict(zip(_KEYS_OF[name], shape, strict=True))})
            smooth = name == "rbf" and kernel.gamma <= _SMOOTH_GAMMA * unit
            high = _HIGH_COSTS if smooth and not settings.C and rows <= _FEW_ROWS and not thrift else ()
            found.append(Path(kernel, (*values["C"], *high), settings.is_default))
    return found


def _kernel_names(settings: SVMSettings) -> list[str]:
    """Left unset, the kernel follows from the keys that are set: a gamma is not meant for a linear kernel."""
    if settings.kernel:
        return [name for name in _KEYS_OF if name in settings.kernel]
    if settings.degree or settings.coef0:
        return ["poly"]
    return ["rbf"] if settings.gamma else ["linear", "rbf"]


def _axes(settings: SVMSettings, name: str, unit: float) -> dict[str, list[float]]:
    defaults = {
        "C": [cost * unit for cost in _COSTS] if name == "linear" else _COSTS,
        "gamma": [gamma * unit for gamma in _GAMMAS.get(name, ())],
        "degree": (2, 3),
        "coef0": (1.0,) if name == "poly" else (0.0,),
    }
    return {key: sorted(set(getattr(settings, key) or defaults[key])) for key in ("C", *_KEYS_OF[name])}


def describe(params: Params) -> str:
    return " ".join(f"{key}={value:g}" if key != "kernel" else value for key, value in params.items())


def overflow_error(params: Params) -> InputError:
    return InputError(
        f"The SVM's kernel overflows with {describe(params)}, so it cannot converge. "
        "Lower svm.gamma or svm.degree, or scale the features."
    )
