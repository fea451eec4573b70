"""Batch classification of feature tables and image archives on Dask.

docs/python.md lists the public API: the names here, the estimators, and what an extractor needs. The rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distclass._version import __version__
from distclass.errors import DistclassError, DistclassWarning, InputError

if TYPE_CHECKING:
    from distclass.nightly.run import run
    from distclass.pipeline.demo import demo
    from distclass.pipeline.evaluate import evaluate
    from distclass.pipeline.explain import explain
    from distclass.pipeline.ingest import ingest
    from distclass.pipeline.load_model import load_model
    from distclass.pipeline.predict import predict
    from distclass.pipeline.train import train
    from distclass.pipeline.validate import validate
    from distclass.pipeline.wrap import wrap
    from distclass.results.diff import diff
    from distclass.results.inspect import inspect
    from distclass.results.read import read

__all__ = [
    "DistclassError",
    "DistclassWarning",
    "InputError",
    "__version__",
    "demo",
    "diff",
    "evaluate",
    "explain",
    "ingest",
    "inspect",
    "load_model",
    "predict",
    "read",
    "run",
    "train",
    "validate",
    "wrap",
]


def __getattr__(name: str) -> Any:
    """Verbs are imported on first use, so that `distclass --help` does not wait for Dask and numba."""
    if name not in __all__:
        raise AttributeError(f"module 'distclass' has no attribute {name!r}")
    package = "nightly" if name == "run" else "results" if name in ("diff", "inspect", "read") else "pipeline"
    return getattr(import_module(f"distclass.{package}.{name}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
