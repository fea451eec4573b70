"""What every report shares: templates that escape all values, and figures that travel inside the page."""

import base64
import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from distclass._version import __version__
from distclass.report.wording import decimal, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK, MUTED, RULE, ACCENT = "#1c2430", "#5b6675", "#d9dee5", "#1f5fa8"
_STYLE: Any = {
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",  # the browser sets the text, so every script finds a font
    "svg.hashsalt": "distclass",  # the same figure gives the same bytes
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": RULE,
    "legend.frameon": False,
}
_style_lock = threading.RLock()  # matplotlib's settings belong to the whole process


def render(template: str, **values: Any) -> bytes:
    """The page made from a file of templates/, which extends base.html."""
    page = _environment().get_template(template).render(**values)
    return page.encode("utf-8", "backslashreplace")


@contextmanager
def drawing(width: float, height: float) -> Iterator["Figure"]:
    """A figure of this size in inches, in our style whatever the user's. Call `as_picture` inside the block."""
    import matplotlib.style
    from matplotlib.figure import Figure

    with _style_lock, matplotlib.style.context(["default", _STYLE]):
        yield Figure(figsize=(width, height), dpi=72)


@dataclass(frozen=True)
class Picture:
    """A template shows it as an <img>. In an image, unlike inline SVG, nothing can run or clash with the page."""

    content: bytes
    alt: str
    kind: str = "svg+xml"

    def __html__(self) -> Markup:
        encoded = base64.b64encode(self.content).decode()
        return Markup('<img alt="{}" src="data:image/{};base64,{}">').format(self.alt, self.kind, encoded)


def as_picture(figure: "Figure", alt: str) -> Picture:
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser has fonts of its own
        # A figure with a layout engine of its own would be drawn twice.
        FigureCanvasSVG(figure)
        ConstrainedLayoutEngine().execute(figure)
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(content.getvalue(), alt)


def photograph(pixels: np.ndarray, alt: object) -> Picture:
    from imagecodecs import jpeg8_encode

    return Picture(bytes(jpeg8_encode(pixels, 80)), str(alt), "jpeg")


def figure_text(value: object, most: int = 24) -> str:
    """The user's text for a figure: short enough to leave room for the plot, and with nothing that XML forbids."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("distclass.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "version": __version__,
        "Picture": Picture,
        "photograph": photograph,
        "shortened": figure_text,
    }
    environment.filters |= {"percent": percent, "decimal": decimal, "thousands": "{:,}".format}
    return environment
