"""Checks that a node has the job's software and reaches its places. Each fault names the node and the cure.

The workers that are there are checked when a requirement is stated, and a later process at its first task.
"""

import platform
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib import metadata
from itertools import product
from operator import call
from typing import Any

from dask.task_spec import Task
from distributed import get_worker

from distclass.compute.graph import run_task
from distclass.compute.sources import DIGESTS, other_modules
from distclass.compute.watchdog import Watchdog
from distclass.errors import DistclassError, quoted
from distclass.store.location import Location

Check = Callable[[], str | None]  # runs on a node, and says what is wrong with it

DICOM_PACKAGES = ["pydicom", "pyjpegls", "pylibjpeg", "pylibjpeg-openjpeg", "python-gdcm"]
# These decide what is seen in an image. A worker may lack one that its job does not require.
_FOR_IMAGES = [
    *DICOM_PACKAGES,
    "pylibjpeg-libjpeg",
    "pylibjpeg-rle",
    "imagecodecs",
    "nibabel",
    "onnxruntime",
    "pillow",
    "scikit-image",
    "tifffile",
]
_MATCHING_PARTS = {"distclass": 9, "numpy": 1, "pyarrow": 1, "scipy": 1}  # of a version; for the others, two
_FOR_ALL = [*_MATCHING_PARTS, "python", "dask", "distributed", "lightgbm", "numba", "scikit-learn", "zarr"]
# distclass is on no index, where its name could fetch a stranger's package.
_FROM_CLONE = "Install it from this client's clone or git URL there, and restart it."

_passed: set[str] = set()  # the jobs whose checks this process has passed


class Preflight:
    """What one job requires of its workers."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog, self._job = watchdog, uuid.uuid4().hex
        self._software: list[Check] = []
        self._places: list[tuple[Location, bool]] = []  # and whether each is written

    def start(self, is_local: bool, setup: Check) -> None:
        """Check the software, unless the nodes share this installation. Each worker process then runs `setup`."""
        if not is_local:
            self._software = [_versions_check(_FOR_ALL), partial(_sources_fault, DIGESTS)]
            try:  # the scheduler unpickles our graphs
                fault = self._watchdog.ask(self._watchdog.client.run_on_scheduler, _fault, self._software)
            except (ImportError, AttributeError) as error:
                fault = error
            _refuse("The scheduler", fault)
            self._software.append(_versions_check(_FOR_IMAGES, is_optional=True))
        self._software.append(setup)
        self._check_workers(self._software, self._job)

    def require_packages(self, packages: Sequence[str]) -> None:
        """Fail if a worker lacks any of these optional packages that the client has."""
        self._software.append(_versions_check(packages))
        self._check_workers(self._software[-1:])

    def require_places(self, reads: Iterable[Location], writes: Iterable[Location]) -> None:
        """Fail if a worker cannot read or write these. A folder is shared if workers find the client's probe in it."""
        for place, is_written in [*product(reads, [False]), *product(writes, [True])]:
            if (place, is_written) not in self._places:
                with _probe_in(place) if is_written else nullcontext(place.landmark()) as sign:
                    self._check_workers([partial(_place_fault, place, is_written, sign)])
                self._places.append((place, is_written))

    def guarding(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Have a function fail before its work, if it is the first in a process that fails the checks."""
        return partial(_admitted, self._checks(), self._job, function)

    def _checks(self) -> list[Check]:
        return self._software + [
            partial(_place_fault, place, is_written, None if is_written else place)
            for place, is_written in self._places
            if not place.is_local or place.exists()  # a job removes folders as it goes
        ]

    def guarded(self, tasks: dict[Any, Any]) -> dict[Any, Any]:
        """Do the same for each of our tasks."""
        # A task's arguments are computed in order, so the guard comes before any inline call too.
        guard = Task(None, _admit, checks := self._checks(), self._job)
        return {
            key: Task(key, call, guard, *task.args)
            if checks and getattr(task, "func", None) is run_task
            else task
            for key, task in tasks.items()
        }

    def _check_workers(self, *arguments: Any) -> None:
        for address, fault in self._watchdog.ask_workers(_fault, *arguments).items():
            if not isinstance(fault, OSError):  # a worker that was lost has neither passed nor failed
                _refuse(f"Worker {address}", fault)


def _refuse(node: str, fault: str | Exception | None) -> None:
    if isinstance(fault, Exception):
        fault = (
            f"lacks distclass or a package, or has other sources than this client ({fault!r}). {_FROM_CLONE}"
        )
    if fault:
        raise DistclassError(f"{node} {fault}")


def _admit(checks: list[Check], job: str) -> Callable[..., Any]:
    """Check this process if it is new to the job, and give the function that runs a task."""
    if job not in _passed:
        _refuse(f"Worker {get_worker().address}", _fault(checks, job))
    return run_task


def _admitted(checks: list[Check], job: str, *call: Any) -> Any:
    return _admit(checks, job)(*call)


def _fault(checks: list[Check], job: str = "") -> str | None:
    """Run checks on this node, and give the first fault. With none, the job counts as passed."""
    for check in checks:
        if fault := check():
            return fault
    _passed.add(job)
    return None


def _version(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return platform.python_version() if package == "python" else metadata.version(package)
    return None


def _versions_check(packages: Sequence[str], is_optional: bool = False) -> Check:
    """Hold a node to the client's versions. One that runs from a source tree has none of distclass."""
    return partial(
        _versions_fault, {name: found for name in packages if (found := _version(name))}, is_optional
    )


def _versions_fault(versions: dict[str, str], is_optional: bool) -> str | None:
    for package, wanted in versions.items():
        has, parts = _version(package), _MATCHING_PARTS.get(package, 2)
        if has.split(".")[:parts] != wanted.split(".")[:parts] if has else not is_optional:
            what = f"has {package} {has}" if has else f"lacks {package}"
            cure = (
                _FROM_CLONE
                if package == "distclass"
                else f"Install {package}=={wanted} there, and restart it."
            )
            return f"{what}, and this client has {wanted}. {cure}"
    return None


def _sources_fault(digests: dict[str, str]) -> str | None:
    others = quoted(other_modules(digests), 3)
    return others and f"has other sources of distclass than this client ({others}). {_FROM_CLONE}"


def _place_fault(place: Location, is_written: bool, sign: Location | None) -> str | None:
    """Look for `sign`, which shows that the client's storage is there, and try writing if the job will."""
    try:
        if sign and not sign.exists():
            raise OSError("it is not shared")
        with _probe_in(place) if is_written else nullcontext():
            return None
    except Exception as error:  # raised, it could pass for a lost worker
        return (
            f"cannot {'write to' if is_written else 'see'} {place!r} ({error}). Inputs, outputs and --scratch "
            "must be on storage that every worker reaches by the same path or URL."
        )


@contextmanager
def _probe_in(folder: Location) -> Iterator[Location]:
    probe = folder / f".probe-{uuid.uuid4().hex}"
    probe.write_bytes(b"")
    try:
        yield probe
    finally:
        probe.remove()
