"""What a job holds while it runs: a cluster, scratch space, and in a dry run the plan."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from typing import Any

from distclass.compute.clusters import check_cluster, connect, note_idle_cluster, refuse_unguarded_script
from distclass.compute.plan import Plan, Step
from distclass.compute.runner import ClusterRunner
from distclass.options.declared import Cluster
from distclass.options.parsing import PathLike, parse, pick
from distclass.store.feature_store import Dataset
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publishing, temporary_folder


class Workspace(ExitStack):
    """The cluster and the scratch folder are made when first needed, so that bad input fails before either."""

    def __init__(self, output: PathLike, options: Mapping[str, Any]) -> None:
        """Scratch lies beside `output` by default. Of `options`, those of the cluster and `dry_run` count."""
        super().__init__()
        refuse_unguarded_script()
        self.output, self.dry_run = Location.of(output), bool(options.get("dry_run"))
        self.planned: list[Step] = []  # in a dry run: the work that was left out so far
        self._cluster, self._folders = parse(Cluster, pick(Cluster, options)), count(1)
        check_cluster(self._cluster)

    def __exit__(self, error: Any, *details: Any) -> bool | None:
        if error is None and "runner" not in vars(self):
            note_idle_cluster(self._cluster)
        return super().__exit__(error, *details)

    @cached_property
    def runner(self) -> ClusterRunner:
        return self.enter_context(connect(self._cluster))

    def shared(self) -> Cluster:
        """Give the options that make other verbs run on this cluster, with this scratch space."""
        return {"client": self.runner.client, "scratch": self._cluster["scratch"]}

    def publishing(self, kind: Output, overwrite: bool) -> Location:
        """Give an empty folder, which becomes the output if the job ends well."""
        if self.dry_run:
            check_target(self.output, kind, overwrite)
            return self.scratch()
        return self.enter_context(publishing(self.output, kind, overwrite))

    def scratch(self) -> Location:
        """Make an empty folder, which is removed at the end."""
        folder = self._scratch_root / str(next(self._folders))
        folder.make_dir()
        return folder

    def plan(self, dataset: Dataset, steps: Sequence[Step] = ()) -> Plan:
        """Plan these steps, after those that reading the data left out."""
        width = len(dataset.schema.features)
        return Plan(dataset.rows, width, self.runner.budget.threads, [*self.planned, *steps])

    @cached_property
    def _scratch_root(self) -> Location:
        parent = self._cluster["scratch"]
        return self.enter_context(
            temporary_folder(self.output.parent if parent is None else Location.of(parent), "scratch")
        )
