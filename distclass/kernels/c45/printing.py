"""A tree as text, in J48's layout."""

from collections.abc import Sequence

import numpy as np

from distclass.kernels.c45.forest import Forest
from distclass.kernels.c45.scoring import summarise_nodes


def first_tree_lines(
    forest: Forest,
    names: Sequence[str],
    categories: Sequence[Sequence[str] | None],
    classes: Sequence[object],
) -> list[str]:
    """A line for each branch. A leaf shows its class, its training weight and, after a slash, its errors."""
    first_child, class_edges = forest.first_child, forest.class_edges
    weight, majority = summarise_nodes(forest, first_child, class_edges)

    def outcome(node: int) -> str:
        errors = weight[node] - forest.class_weight[class_edges[node] : class_edges[node + 1]].max(initial=0)
        wrong = f"/{_weight(errors)}" if errors > 1e-6 else ""
        return f": {classes[majority[node]]} ({_weight(weight[node])}{wrong})"

    def tests(node: int) -> list[str]:
        name, threshold = names[forest.feature[node]], forest.threshold[node]
        if np.isnan(threshold):
            return [f"{name} = {category}" for category in categories[forest.feature[node]] or ()]
        return [f"{name} {sign} {_number(threshold)}" for sign in ("<=", ">")]

    lines, pending = [], [(0, -1, "")]
    while pending:
        node, depth, test = pending.pop()
        if not forest.branches[node]:
            lines.append("|   " * depth + test + outcome(node))
            continue
        if node:
            lines.append("|   " * depth + test)
        children = [(first_child[node] + at, depth + 1, text) for at, text in enumerate(tests(node))]
        pending.extend(reversed(children))
    return lines


def _weight(value: float) -> str:
    return str(int(value * 100 + 0.5) / 100)


def _number(value: float) -> str:
    """The shortest text that means this value, which may have come from a float32 table."""
    if abs(value) < 1e15 and value.is_integer():
        return str(int(value))
    narrow = abs(value) < 1e7 and float(np.float32(value)) == value
    return str(np.float32(value) if narrow else float(value))
