"""Checks of a node, made before it does any work. Each failure names the node and the cure."""

import os
import pkgutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed.comm import CommClosedError
from distributed.versions import get_versions

from distclass.compute import sources
from distclass.compute.watchdog import Worker
from distclass.errors import quoted
from distclass.store.cache import reset_cache
from distclass.store.location import Location

Ask = Callable[
    ..., dict[Worker, Any]
]  # calls a function on workers, and gives each one's result or exception
Verdicts = dict[Worker, str | None]  # the fault, if any, of each worker that answered

# How many leading parts of each version must match the client's
_MATCHING_PARTS = {
    "distclass": 9,
    "python": 2,
    "dask": 2,
    "distributed": 2,
    "lightgbm": 2,
    "numba": 2,
    "numpy": 1,
    "pyarrow": 1,
    "scikit-learn": 2,
    "scipy": 1,
    "zarr": 2,
}
DICOM_PACKAGES = ["pydicom", "pyjpegls", "pylibjpeg", "pylibjpeg-openjpeg", "python-gdcm"]
# These decide what is seen in an image. A worker may lack one that its job does not require.
_FOR_IMAGES = [*DICOM_PACKAGES, "pylibjpeg-libjpeg", "pylibjpeg-rle"]
_FOR_IMAGES += ["imagecodecs", "onnxruntime", "pillow", "scikit-image", "tifffile"]
PACKAGES = [name for name in [*_MATCHING_PARTS, *_FOR_IMAGES] if name != "python"]
_SHARED_STORAGE = (
    "Inputs, outputs and --scratch must be on storage that every worker reaches by the same path or URL."
)


class Check(ABC):
    writes = False

    @abstractmethod
    def faults(self, ask: Ask) -> Verdicts: ...

    def as_of_now(self) -> "Check | None":
        """What is left to ask of a joiner: a job moves and removes folders as it goes."""
        return self


def examine(checks: Sequence[Check], workers: Sequence[Worker], ask: Ask) -> Verdicts:
    """Each worker's first fault. A worker that is lost on the way has neither passed nor failed."""
    faults: Verdicts = {}
    for check in checks:
        found = check.faults(partial(ask, workers)) if workers else {}
        faults |= {worker: fault for worker, fault in found.items() if fault}
        workers = [worker for worker, fault in found.items() if not fault]
    return faults | dict.fromkeys(workers)


@dataclass(frozen=True)
class Software(Check):
    """It is asked in Dask's own terms, since a node may lack distclass."""

    wanted: dict[str, str | None]
    optional: Sequence[str] = tuple(_FOR_IMAGES)

    @classmethod
    def of_client(cls, required: Sequence[str] = ()) -> "Software":
        return cls(get_versions(PACKAGES)["packages"], [name for name in _FOR_IMAGES if name not in required])

    def for_scheduler(self) -> "Software":
        """A scheduler decodes no image."""
        return Software(self.wanted | dict.fromkeys(_FOR_IMAGES))

    def faults(self, ask: Ask) -> Verdicts:
        answers = _answered(ask(get_versions, PACKAGES))
        return {worker: self.fault(f"Worker {worker}", answer) for worker, answer in answers.items()}

    def fault(self, node: str, versions: dict[str, Any] | Exception) -> str | None:
        if isinstance(versions, Exception):
            return f"{node} cannot say which software it has ({versions!r}). Install this client's versions there."
        for package, parts in (_MATCHING_PARTS | dict.fromkeys(_FOR_IMAGES, 2)).items():
            wanted, has = self.wanted[package], versions["packages"].get(package)
            # A client that runs from a source tree has no version of distclass to hold others to.
            if wanted is None or (has is None and package in self.optional):
                continue
            if has is None or has.split(".")[:parts] != wanted.split(".")[:parts]:
                what = f"lacks {package}" if has is None else f"has {package} {has}"
                # distclass is on no index, where its name could fetch a stranger's package.
                cure = (
                    "it from this client's clone or git URL"
                    if package == "distclass"
                    else f"{package}=={wanted}"
                )
                return f"{node} {what}, and this client has {wanted}. Install {cure} there, and restart it."
        return None


@dataclass(frozen=True)
class Sources(Check):
    """Two checkouts can have one version and other code."""

    question = (pkgutil.resolve_name, f"{sources.__name__}:DIGESTS")  # which any node can unpickle

    def faults(self, ask: Ask) -> Verdicts:
        answers = _answered(ask(*self.question))
        return {worker: self.fault(f"Worker {worker}", answer) for worker, answer in answers.items()}

    def fault(self, node: str, digests: dict[str, str] | Exception) -> str | None:
        others = (
            repr(digests) if isinstance(digests, Exception) else quoted(sources.other_modules(digests), 3)
        )
        cure = "Install it from this client's clone or git URL there, and restart it."
        return (
            f"{node} has other sources of distclass than this client ({others}). {cure}" if others else None
        )


@dataclass(frozen=True)
class EmptyCache(Check):
    """Empties a worker's cache of models, and sizes it."""

    limit: int

    def faults(self, ask: Ask) -> Verdicts:
        return {
            worker: error
            and f"Worker {worker} cannot run distclass ({error!r}). Install it there, and restart it."
            for worker, error in _answered(ask(reset_cache, self.limit)).items()
        }


@dataclass(frozen=True)
class Visible(Check):
    locations: tuple[Location, ...]

    def faults(self, ask: Ask) -> Verdicts:
        def fault(worker: Worker, answer: str | Exception) -> str:
            what = answer if isinstance(answer, str) else f"read the job's input: {answer}"
            return f"Worker {worker} cannot {what}. {_SHARED_STORAGE}"

        answers = _answered(ask(_look, self.locations, list(filter(_is_filled_folder, self.locations))))
        return {worker: answer and fault(worker, answer) for worker, answer in answers.items()}

    def as_of_now(self) -> Check:
        return Visible(tuple(filter(Location.exists, self.locations)))


@dataclass(frozen=True)
class Writable(Check):
    folder: Location
    writes = True

    def faults(self, ask: Ask) -> Verdicts:
        """A probe that the client cannot find went to another disk that has the same path."""
        stem = f".probe-{uuid.uuid4().hex}"
        answers = ask(_write_probe, self.folder, stem)
        probes = {worker: self.folder / f"{stem}-{worker.id}" for worker in answers}
        arrived = {worker for worker, probe in probes.items() if probe.exists()}
        for worker in arrived:
            probes[worker].remove()

        def fault(worker: Worker, why: Any) -> str:
            return f"Worker {worker} cannot write to {self.folder!r} ({why or 'it is not shared'}). {_SHARED_STORAGE}"

        return {
            worker: None if worker in arrived else fault(worker, why)
            for worker, why in _answered(answers).items()
        }

    def as_of_now(self) -> Check | None:
        has_no_folders = self.folder.fs.async_impl  # in an object store an empty one does not exist
        return self if has_no_folders or self.folder.exists() else None


# These two run on a worker. They return their errors as text: raised, one could pass for a lost worker.
def _look(locations: Sequence[Location], filled: Sequence[Location]) -> str | None:
    try:
        for location in locations:
            if not location.exists():
                return f"see {location!r}"
            if location in filled and not _is_filled_folder(location):
                return f"see any file in {location!r}"
    except Exception as error:
        return f"read the job's input: {error}"
    return None


def _write_probe(folder: Location, stem: str, dask_worker: Any) -> str | None:
    try:
        (folder / f"{stem}-{dask_worker.id}").write_bytes(b"")
    except Exception as error:
        return getattr(error, "strerror", None) or str(error)
    return None


def _is_filled_folder(location: Location) -> bool:
    """A mount point is there even where nothing is mounted."""
    if location.is_local:
        with suppress(OSError), os.scandir(location.path) as entries:
            return any(entries)
    return False


def _answered(answers: dict[Worker, Any]) -> dict[Worker, Any]:
    def was_lost(answer: Any) -> bool:
        return isinstance(answer, CommClosedError | ConnectionRefusedError) or (
            type(answer) is OSError and "Timed out" in str(answer)
        )

    return {worker: answer for worker, answer in answers.items() if not was_lost(answer)}
