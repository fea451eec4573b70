"""Checks of every node, made before any work. Each failure names the node and the cure."""

import uuid
from collections.abc import Sequence
from typing import Any

from distributed.comm import CommClosedError

from distclass.errors import DistclassError
from distclass.store.location import Location

# How many leading parts of each version must match the client's
_MATCHING_PARTS = {
    "distclass": 9,
    "python": 2,
    "dask": 2,
    "distributed": 2,
    "numba": 2,
    "numpy": 1,
    "pyarrow": 1,
    "scikit-learn": 2,
    "scipy": 1,
    "zarr": 2,
}
PACKAGES = [name for name in _MATCHING_PARTS if name != "python"]
_SHARED_STORAGE = (
    "Inputs, outputs and --scratch must be on storage that every worker reaches by the same path or URL."
)


def check_versions(versions: dict[str, Any]) -> None:
    """`versions` is what `Client.get_versions` returns. The scheduler counts: it unpickles our graphs."""
    nodes = {"The scheduler": versions["scheduler"]}
    nodes |= {f"Worker {address}": found for address, found in sorted(versions["workers"].items())}
    for package, parts in _MATCHING_PARTS.items():
        wanted = versions["client"]["packages"][package]
        if wanted is None:  # the client runs from a source tree, so there is no version to hold the others to
            continue
        for node, found in nodes.items():
            if not isinstance(found, dict):  # it left before it could answer
                continue
            has = found["packages"].get(package)
            if has is None or has.split(".")[:parts] != wanted.split(".")[:parts]:
                what = f"lacks {package}" if has is None else f"has {package} {has}"
                # distclass is on no index, where its name could fetch a stranger's package.
                cure = (
                    "it from this client's clone or git URL"
                    if package == "distclass"
                    else f"{package}=={wanted}"
                )
                raise DistclassError(
                    f"{node} {what}, and this client has {wanted}. Install {cure} there, and restart it."
                )


def unseen(locations: Sequence[Location]) -> list[str]:
    return [str(location) for location in locations if not location.exists()]


def check_seen(answers: dict[str, Any]) -> None:
    for worker, answer in _answered(answers):
        if isinstance(answer, Exception):
            raise DistclassError(f"Worker {worker} cannot read the job's input: {answer}. {_SHARED_STORAGE}")
        if answer:
            raise DistclassError(f"Worker {worker} cannot see {answer[0]!r}. {_SHARED_STORAGE}")


def write_probe(folder: Location) -> str:
    name = f".probe-{uuid.uuid4().hex}"
    (folder / name).write_bytes(b"")
    return name


def check_probes(answers: dict[str, Any], folder: Location) -> None:
    """A probe that the client cannot find went to another disk that has the same path."""
    arrived = [name for name in folder.children() if name.startswith(".probe-")] if folder.exists() else []
    for name in arrived:
        (folder / name).remove()
    for worker, answer in _answered(answers):
        if answer not in arrived:
            why = (
                getattr(answer, "strerror", None) or answer
                if isinstance(answer, Exception)
                else "it is not shared"
            )
            raise DistclassError(f"Worker {worker} cannot write to {folder!r} ({why}). {_SHARED_STORAGE}")


def _answered(answers: dict[str, Any]) -> list[tuple[str, Any]]:
    """A worker that was lost during a check has failed no check."""

    def was_lost(answer: Any) -> bool:
        return isinstance(answer, CommClosedError | ConnectionRefusedError) or (
            type(answer) is OSError and "Timed out" in str(answer)
        )

    return [(worker, answer) for worker, answer in sorted(answers.items()) if not was_lost(answer)]
