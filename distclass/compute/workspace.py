"""What a job holds while it runs: a cluster, scratch space, and in a dry run the plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from distclass._version import __version__
from distclass.compute.clusters import check_cluster, connect, is_left_to_us, refuse_unguarded_script
from distclass.compute.graph import Graph, Node
from distclass.compute.plan import Budget, Step, is_small, plan_of
from distclass.compute.runner import ClusterRunner, Runner, with_progress
from distclass.messages import unheard, warn
from distclass.options.declared import Cluster
from distclass.options.parsing import PathLike, parse, pick
from distclass.store import resuming
from distclass.store.cache import cache
from distclass.store.caches import digest_of
from distclass.store.faults import name_if_full
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publishing, temporary_folder
from distclass.store.schema import Schema

T = TypeVar("T")
R = TypeVar("R")


class Workspace(ExitStack):
    """Runs a job's work: on threads while it is small, and on a cluster once one is asked for or needed.

    The cluster and the scratch folder are made when first needed, so that bad input fails before either.
    """

    def __init__(self, output: PathLike, options: Mapping[str, Any]) -> None:
        """Scratch lies beside `output` by default. Of `options`, those of the cluster and `dry_run` count."""
        super().__init__()
        refuse_unguarded_script()
        self.output, self.dry_run = Location.of(output), bool(options.get("dry_run"))
        self.planned: list[Step] = []  # in a dry run: the work that was left out so far
        self._cluster, self._folders = parse(Cluster, pick(Cluster, options)), count(1)
        self._unseen: list[Location] = []
        self._staging: Location | None = None
        check_cluster(self._cluster)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool | None:
        name_if_full(error, self.output)  # a library may have written there by itself
        return super().__exit__(kind, error, traceback)

    @property
    def runner(self) -> Runner:
        """Where work runs now: on the cluster that was asked for or started, and else on threads."""
        return self.runner_for(0)

    def runner_for(
        self, seconds: float, reads: Iterable[Location] | None = (), writes: Iterable[Location] = ()
    ) -> Runner:
        """Choose where work of so many CPU seconds runs, and fail now if workers cannot reach its places.

        Work that reads a place which `sees` has found to be out of their reach runs on threads.
        """
        if reads is None:  # the data is in this process
            return self._on_threads
        reads = list(reads)
        is_spared = "_on_cluster" not in vars(self) and is_small(seconds) and is_left_to_us(self._cluster)
        if is_spared or any(place in self._unseen for place in reads):
            return self._on_threads
        return self.cluster(reads, writes)

    def cluster(self, reads: Iterable[Location] = (), writes: Iterable[Location] = ()) -> ClusterRunner:
        """Give the cluster, which is started if need be, and fail now if workers cannot reach these places."""
        self._on_cluster.require(reads, writes)
        return self._on_cluster

    def map(
        self,
        name: str,
        function: Callable[[T], R],
        items: Sequence[T],
        description: str | None = None,
        *,
        seconds: float = 0,
        reads: Iterable[Location] | None = (),
        writes: Iterable[Location] = (),
    ) -> Iterator[R]:
        """Yield the function's result for each item, in order, and say the tasks' warnings.

        `seconds` is the projected CPU time of all items. The function is sent to the workers once.
        """

        def task(graph: Graph, item: T) -> Node:
            shared = graph.shared("function", function, runner.budget.is_few(len(items)))
            return graph.add(name, _heard, shared, item)

        if not items:
            return
        runner = self.runner_for(seconds, reads, writes)
        for result, warnings in with_progress(runner.stream(task, items), description, len(items)):
            for text in warnings:
                warn(text)
            yield result

    def require_packages(self, packages: Sequence[str]) -> None:
        """Fail if the workers of a cluster lack these optional packages."""
        if isinstance(runner := self.runner, ClusterRunner):
            runner.preflight.require_packages(packages)

    def sees(self, place: Location) -> bool:
        """Tell whether the workers reach a place. If not, work that `reads` it runs on threads from now on."""
        if False in self.runner.on_each_worker(Location.exists, place).values():
            self._unseen.append(place)
        return place not in self._unseen

    def shared(self) -> Cluster:
        """Give the options that make other verbs use this scratch space, and this cluster if there is one."""
        return {"client": getattr(self.runner, "client", None), "scratch": self._cluster["scratch"]}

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
        digest = digest_of([__version__, key])
        earlier = resuming.find_earlier(staging, digest)
        resuming.record(staging, digest, earlier.plan if earlier else plan)
        if earlier is None:
            return None, plan
        return earlier.folder if folder == staging else earlier.folder / folder.name, earlier.plan

    def resumable(self, name: str, key: Any) -> tuple[Location, Location | None]:
        """Make a folder that goes when the job ends well, and find its counterpart as `resume` does.

        Nothing else of this attempt can then be resumed.
        """
        if self._staging is None or (folder := self._staging / name).exists():
            return self.scratch(), None
        folder.make_dir()
        self.push(lambda _kind, error, _traceback: None if error else folder.remove())
        return folder, self.resume(folder, key, None)[0]

    def scratch(self) -> Location:
        """Make an empty folder, which is removed at the end."""
        folder = self._scratch_root / str(next(self._folders))
        folder.make_dir()
        return folder

    def plan(self, rows: int, schema: Schema, steps: Sequence[Step] = ()) -> dict[str, Any]:
        """Plan these steps, after those that reading the data left out."""
        return plan_of(rows, len(schema.features), self.runner.budget.threads, [*self.planned, *steps])

    @cached_property
    def _on_threads(self) -> Runner:
        """Has the budget of the private cluster, so that work is cut alike on both."""
        runner = Runner(Budget.of_workers([(CPU_COUNT, MEMORY_LIMIT)]))
        cache.limit = runner.budget.cache_memory
        self.callback(cache.clear)
        return runner

    @cached_property
    def _on_cluster(self) -> ClusterRunner:
        return self.enter_context(connect(self._cluster))

    @cached_property
    def _scratch_root(self) -> Location:
        parent = self._cluster["scratch"]
        return self.enter_context(
            temporary_folder(self.output.parent if parent is None else Location.of(parent), "scratch")
        )


def _heard(function: Callable[[T], R], item: T) -> tuple[R, list[str]]:
    with unheard() as journal:
        return function(item), journal.warnings
