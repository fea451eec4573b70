"""What a job holds while it runs: a cluster, scratch space, and in a dry run the plan."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from distclass._version import __version__
from distclass.compute.clusters import (
    check_cluster,
    connect,
    is_left_to_us,
    note_idle_cluster,
    refuse_unguarded_script,
)
from distclass.compute.graph import Graph, Node
from distclass.compute.plan import Budget, Plan, Step
from distclass.compute.runner import ClusterRunner, OnThreads, Runner
from distclass.messages import unheard, warn
from distclass.options.declared import Cluster
from distclass.options.parsing import PathLike, parse, pick
from distclass.store import resuming
from distclass.store.cache import cache, reset_cache
from distclass.store.faults import name_if_full
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publishing, temporary_folder
from distclass.store.schema import Schema

T = TypeVar("T")
R = TypeVar("R")
# Items share a task once every thread has so many, since a task costs the scheduler and the client 3 ms.
_TASKS_A_THREAD, _MOST_ITEMS_A_TASK = 16, 8
_SMALL_JOB_SECONDS = 5  # on one core. So short a job has nothing to spill


class Workspace(ExitStack):
    """The cluster and the scratch folder are made when first needed, so that bad input fails before either."""

    def __init__(self, output: PathLike, options: Mapping[str, Any]) -> None:
        """Scratch lies beside `output` by default. Of `options`, those of the cluster and `dry_run` count."""
        super().__init__()
        refuse_unguarded_script()
        self.output, self.dry_run = Location.of(output), bool(options.get("dry_run"))
        self.planned: list[Step] = []  # in a dry run: the work that was left out so far
        self._cluster, self._folders = parse(Cluster, pick(Cluster, options)), count(1)
        self._reachable: set[tuple[str, bool]] = set()
        self._packages: list[str] = []
        self._staging: Location | None = None
        check_cluster(self._cluster)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool | None:
        name_if_full(error, self.output)  # a library may have written there by itself
        if error is None and not self.is_connected:
            note_idle_cluster(self._cluster)
        return super().__exit__(kind, error, traceback)

    @cached_property
    def runner(self) -> Runner:
        runner = self.enter_context(connect(self._cluster))
        runner.require_packages(self._packages)
        return runner

    def spare_cluster(self, seconds: Callable[[Budget], float]) -> None:
        """Start no cluster of our own if what is left of the job is projected to be small."""
        threads = OnThreads()
        if (
            not self.is_connected
            and is_left_to_us(self._cluster)
            and seconds(threads.budget) < _SMALL_JOB_SECONDS
        ):
            self.runner = threads
            reset_cache(threads.budget.cache_memory)
            self.callback(cache.clear)

    @property
    def is_connected(self) -> bool:
        return "runner" in vars(self)

    def each(
        self,
        name: str,
        function: Callable[[T], R],
        items: Sequence[T],
        description: str | None = None,
        here: bool = False,
    ) -> Iterator[R]:
        """Yield each item's result, in order, and say the tasks' warnings. The function is sent once.

        Work that is too little to be worth a cluster is done `here`, in this thread.
        """

        def task(graph: Graph, some: Sequence[T]) -> Node:
            shared = graph.shared("function", function, self.runner.budget.is_few(len(items)))
            return graph.add(name, _heard, shared, some)

        if here or not items:
            answers: Iterable[tuple[list[R], list[str]]] = (_heard(function, [item]) for item in items)
        else:
            step = min(_MOST_ITEMS_A_TASK, 1 + len(items) // (_TASKS_A_THREAD * self.runner.budget.threads))
            starts = range(0, len(items), step)
            answers = self.runner.stream(
                task, (items[at : at + step] for at in starts), description, len(starts)
            )
        for results, warnings in answers:
            for text in warnings:
                warn(text)
            yield from results

    def require(
        self, here: bool = False, reads: Iterable[Location] = (), writes: Iterable[Location] = ()
    ) -> None:
        """Fail now if workers cannot reach these places. Work that is done `here` needs no check."""
        wanted = [(place, False) for place in reads] + [(folder, True) for folder in writes]
        for place, is_written in () if here else wanted:
            if (str(place), is_written) not in self._reachable:
                (self.runner.require_writable if is_written else self.runner.require_visible)(place)
                self._reachable.add((str(place), is_written))

    def require_packages(self, packages: Sequence[str]) -> None:
        """Fail if workers lack these optional packages: now, or once there is a cluster."""
        self._packages += packages
        if self.is_connected:
            self.runner.require_packages(packages)

    def sees(self, place: Location) -> bool:
        return False not in self.runner.on_each_worker(Location.exists, place).values()

    def shared(self) -> Cluster:
        """Give the options that make other verbs run on this cluster, with this scratch space."""
        assert isinstance(self.runner, ClusterRunner)
        return {"client": self.runner.client, "scratch": self._cluster["scratch"]}

    def publishing(self, kind: Output, overwrite: bool) -> Location:
        """Give an empty folder, which becomes the output if the job ends well."""
        if self.dry_run:
            check_target(self.output, kind, overwrite)
            return self.scratch()
        self._staging = self.enter_context(publishing(self.output, kind, overwrite))
        return self._staging

    def resume(self, folder: Location, key: Any, plan: Any) -> tuple[Location | None, Any]:
        """Find the counterpart of a folder of the output in a killed attempt with an equal key, and its plan.

        Without one, `plan` comes back. This attempt can be resumed in its turn, unless the key is None.
        """
        staging = self._staging
        if key is None or staging is None or not folder.is_within(staging):
            return None, plan
        digest = hashlib.sha256(
            json.dumps([__version__, key], sort_keys=True, default=str).encode()
        ).hexdigest()
        earlier = resuming.find_earlier(staging, digest)
        resuming.record(staging, digest, earlier.plan if earlier else plan)
        if earlier is None:
            return None, plan
        return earlier.folder if folder == staging else earlier.folder / folder.name, earlier.plan

    def scratch(self) -> Location:
        """Make an empty folder, which is removed at the end."""
        folder = self._scratch_root / str(next(self._folders))
        folder.make_dir()
        return folder

    def plan(self, rows: int, schema: Schema, steps: Sequence[Step] = ()) -> Plan:
        """Plan these steps, after those that reading the data left out."""
        return Plan(rows, len(schema.features), self.runner.budget.threads, [*self.planned, *steps])

    @cached_property
    def _scratch_root(self) -> Location:
        parent = self._cluster["scratch"]
        return self.enter_context(
            temporary_folder(self.output.parent if parent is None else Location.of(parent), "scratch")
        )


def _heard(function: Callable[[T], R], items: Sequence[T]) -> tuple[list[R], list[str]]:
    with unheard() as journal:
        return list(map(function, items)), journal.warnings
