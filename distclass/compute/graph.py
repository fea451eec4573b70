"""Task graphs that any Dask scheduler can run."""

import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from dask.base import normalize_token
from dask.local import get_sync
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from distclass.kernels.blas import single_threaded_blas

# What a task will return: the result of a task of the graph, or a call made inside the task that takes it.
Node = TaskRef | Task | List
T = TypeVar("T")


class _Tasks(dict[Any, Any]):
    """Has a token. Dask would else hash all that the graph holds, which is half of what a task costs the client."""

    def __init__(self, tasks: dict[Any, Any]) -> None:
        super().__init__(tasks)
        self.token = uuid.uuid4().hex


normalize_token.register(_Tasks, attrgetter("token"))


class Graph:
    """Tasks under keys that no other graph has, so that a shared scheduler never answers from an old run."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self.token = uuid.uuid4().hex
        self._counts: Counter[str] = Counter()
        self._built: dict[Hashable, Any] = {}
        self._inherited: dict[Hashable, Any] = {}
        self._constants: set[Any] = set()  # with those of the graph before, which are not among the tasks

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        """A task, shown as `name` on the dashboard. Nodes among the arguments arrive as their results."""
        key = self._key(name)
        self.tasks[key] = Task(key, run_task, function, *arguments)
        return TaskRef(key)

    def constant(self, name: str, value: Any) -> TaskRef:
        """A value that many tasks need, sent once."""
        key = self._key(name)
        self.tasks[key] = DataNode(key, value)
        return self.lasting(TaskRef(key))

    def lasting(self, task: TaskRef) -> TaskRef:
        """Count this task as a constant: its result is small enough to keep for a whole stream."""
        self._constants.add(task.key)
        return task

    def shared(self, name: str, value: Any, is_few: bool = False) -> Any:
        """An argument that all tasks of a stream take. If they are few, each carries it.

        Dask puts a few tasks where their argument lies, all on one worker, and only spreads many.
        """
        return value if is_few else self.once(id(value), lambda: self.constant(name, value))

    def once(self, what: Hashable, build: Callable[[], T]) -> T:
        """The nodes that `build` adds, added only the first time that `what` is asked for."""
        if what not in self._built:
            self._built[what] = self._inherited[what] if what in self._inherited else build()
        return self._built[what]

    def sequel(self) -> "Graph":
        """An empty graph in which `once` gives the constants that it gave here, without adding them again.

        Other shared tasks are added anew: their results may be too large to keep from one graph to the next.
        """
        graph = Graph()
        graph.token, graph._counts = self.token, self._counts
        for what, nodes in self._built.items():
            if (keys := _keys_in(nodes)) and keys <= self._constants:
                graph._inherited[what] = nodes
                graph._constants |= keys
        return graph

    def run_here(self, node: Node, keep: Callable[[Hashable, Callable[[], Any]], Any]) -> Any:
        """Compute a node in this thread. Lasting tasks go through `keep`, under names that like graphs share."""
        key = self.key_of(node)
        tasks = self.needed_for([key])
        for name, number in self._constants & tasks.keys():
            if isinstance(task := tasks[name, number], Task):
                tasks[task.key] = DataNode(task.key, keep((name.removesuffix(self.token), number), task))
        return get_sync(tasks, key)

    def inherited_keys(self) -> set[Any]:
        """What the scheduler must still hold when it is given this graph."""
        return self._constants - self.tasks.keys()

    def reduce(
        self,
        name: str,
        merge: Callable[..., Any],
        parts: Sequence[Node],
        fan_in: int = 8,
        given: Sequence[Any] = (),
    ) -> Node:
        """A tree of merges of neighbouring parts. Its shape depends on their number alone.

        `merge` takes what is `given`, and then a list of parts.
        """
        while len(parts) > 1:
            groups = [parts[start : start + fan_in] for start in range(0, len(parts), fan_in)]
            parts = [
                self.add(name, merge, *given, each(group)) if len(group) > 1 else group[0] for group in groups
            ]
        return parts[0]

    def key_of(self, node: Node) -> Any:
        return (node if isinstance(node, TaskRef) else self.add("result", _same, node)).key

    def needed_for(self, keys: list[Any]) -> dict[Any, Any]:
        return _Tasks(cull(self.tasks, [key for key in keys if key in self.tasks])[0])

    def _key(self, name: str) -> tuple[str, int]:
        self._counts[name] += 1
        return f"{name}-{self.token}", self._counts[name] - 1


def inline(function: Callable[..., Any], *arguments: Any) -> Task:
    """A call made inside each task that takes it as an argument: never scheduled, stored or sent."""
    return Task(None, run_task, function, *arguments)


def each(nodes: Sequence[Any]) -> List:
    """An argument that arrives as the list of these nodes' results."""
    return List(*nodes)


def _keys_in(nodes: Any) -> set[Any]:
    """The keys that a node, or a list of nodes, refers to. Of anything else that is unknown: None."""
    if isinstance(nodes, list | tuple):
        return set().union(*map(_keys_in, nodes))
    return {nodes.key} if isinstance(nodes, TaskRef) else set(getattr(nodes, "dependencies", [None]))


def _same(value: T) -> T:
    return value


def run_task(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function as every task is called: with BLAS held to one thread."""
    with single_threaded_blas():
        return function(*arguments)
