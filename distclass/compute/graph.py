"""Task graphs that any Dask scheduler can run."""

import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from distclass.kernels.blas import single_threaded_blas

# What a task will return: the result of a task of the graph, or a call made inside the task that takes it.
Node = TaskRef | Task | List
T = TypeVar("T")


class Graph:
    """Tasks under keys that no other graph has, so that a shared scheduler never answers from an old run."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self.token = uuid.uuid4().hex
        self._counts: Counter[str] = Counter()
        self._built: dict[Hashable, Any] = {}
        self.shared_nodes: dict[int, DataNode] = {}  # by the `id` of their values

    def add(self, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        """Add a task, shown as `name` on the dashboard. Nodes among the arguments arrive as their results."""
        key = self._key(name)
        self.tasks[key] = Task(key, run_task, function, *arguments)
        return TaskRef(key)

    def constant(self, name: str, value: Any) -> TaskRef:
        """Add a value that several tasks need, so that the graph holds it once."""
        key = self._key(name)
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def shared(self, name: str, value: Any, is_few: bool = False) -> Any:
        """Make an argument of a value that a whole stream needs. It is sent once, unless the tasks are few.

        Dask puts a few tasks where their argument lies, all on one worker, and only spreads many.
        """
        if is_few:
            return value
        if id(value) not in self.shared_nodes:
            self.shared_nodes[id(value)] = self.tasks[self.constant(name, value).key]
        return TaskRef(self.shared_nodes[id(value)].key)

    def once(self, what: Hashable, build: Callable[[], T]) -> T:
        """Give the nodes that `build` adds, and call it only the first time that `what` is asked for."""
        if what not in self._built:
            self._built[what] = build()
        return self._built[what]

    def clear(self) -> None:
        """Forget the tasks, once they are submitted. Later ones still refer to the shared values."""
        self.tasks, self._built = {}, {}

    def reduce(
        self,
        name: str,
        merge: Callable[..., Any],
        parts: Sequence[Node],
        fan_in: int = 8,
        given: Sequence[Any] = (),
    ) -> Node:
        """Add a tree of merges of neighbouring parts. Its shape depends on their number alone.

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

    def needed_for(self, keys: list[Any]) -> Any:
        return cull(self.tasks, keys)[0]

    def _key(self, name: str) -> tuple[str, int]:
        self._counts[name] += 1
        return f"{name}-{self.token}", self._counts[name] - 1


def inline(function: Callable[..., Any], *arguments: Any) -> Task:
    """Make a call that runs inside each task that takes it as an argument: never scheduled, stored or sent."""
    return Task(None, run_task, function, *arguments)


def each(nodes: Sequence[Any]) -> List:
    """Make an argument that arrives as the list of these nodes' results."""
    return List(*nodes)


def _same(value: T) -> T:
    return value


def run_task(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function as every task is called: with BLAS held to one thread."""
    with single_threaded_blas():
        return function(*arguments)
