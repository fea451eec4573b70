"""A graph that is built once, and run for many inputs in the caller's thread."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from distclass.compute.graph import Graph, Node
from distclass.kernels.blas import single_threaded_blas


@dataclass(frozen=True)
class Program:
    """The tasks that depend on the inputs, in order. They hold the results of the others, and never change."""

    tasks: list[Task]

    @classmethod
    def of(cls, graph: Graph, result: Node, folds_inline: bool) -> "Program":
        """Fold the constants. The inputs are the keys that tasks refer to and the graph lacks.

        Inline calls read and unpack a model. Without `folds_inline`, each run makes them again.
        """

        def folded(node: Any) -> Any:
            if isinstance(node, TaskRef):
                return known.get(node.key, node)
            if not isinstance(node, Task):
                return node
            task = Task(node.key, node.func, *map(folded, node.args), **node.kwargs)
            return task if task.dependencies or not (task.key or folds_inline) else DataNode(None, task())

        needed, known, tasks = graph.needed_for([graph.key_of(result)]), dict[Any, Any](), []
        uses = Counter(key for task in needed.values() for key in task.dependencies)
        for key in filter(needed.__contains__, graph.tasks):
            # A task with one user runs within it, so that its result is freed at once.
            if (task := folded(needed[key])).dependencies and uses[key] != 1:
                tasks.append(task)
            else:
                known[key] = task
        return cls(tasks)

    def __call__(self, inputs: Mapping[Any, Any]) -> Any:
        values = dict(inputs)
        with single_threaded_blas():
            for task in self.tasks:
                values[task.key] = result = task(values)
        return result
