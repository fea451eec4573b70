"""Follows each column through the graph of a wrapped classifier, to learn its categories and its rule for gaps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distclass.members.protocol import Params
from distclass.store.schema import OTHER_CATEGORY

PICKING = {"ArrayFeatureExtractor", "Gather"}
_GAPS = {"", "nan", "None", "<NA>"}  # as skl2onnx writes an encoder's last category, if that was a gap


def describe_columns(inputs: list[Any], nodes: Any, constants: dict[str, np.ndarray]) -> Params:
    """Give the lists that `Wrapped` has of its columns. The `constants` are those of nodes that pick."""
    aware = {node.output[0] for node in nodes if _has_rule_for_gaps(node)}

    def describe(entry: Any, place: int) -> Params:
        path = list(_path(entry, place, nodes, constants))
        texts, gap, is_strict = dict[str, None](), None, False
        for node, _ in path:
            for each in node.attribute:
                if each.name in ("cats_strings", "keys_strings"):
                    listed = [text.decode() for text in each.strings]
                    texts |= dict.fromkeys(filter(None, listed))
                    gap = listed[-1] if gap is None and listed[-1] in _GAPS else gap
                    # Where scikit-learn's OrdinalEncoder raises an error, its export has no default, and answers -1.
                    is_strict |= node.op_type == "LabelEncoder" and len(node.attribute) == 2
        is_text, has_rule = (
            "string" in entry.type,
            any(node.output[0] in aware for node, sure in path if sure),
        )
        return {
            "texts": [*texts, OTHER_CATEGORY, gap or ""] if is_text else None,
            "required": is_strict and gap is None if is_text else bool(path) and not has_rule,
            "refused": len(texts) if is_strict and is_text else None,
            "whole": "int" in entry.type or "bool" in entry.type,
        }

    columns = [describe(entry, place) for entry in inputs for place in range(entry.shape[1])]
    return {key: [each[key] for each in columns] for key in columns[0]}


def _path(entry: Any, place: int, nodes: Any, constants: dict[str, np.ndarray]) -> Iterator[tuple[Any, bool]]:
    """List the nodes that a column of an input may reach, each with whether it surely does."""
    reached = {entry.name: True}
    for node in nodes:
        if sources := [reached[name] for name in node.input if name in reached]:
            is_sure = any(sources) and node.op_type not in {*PICKING, "Slice", "Split"}
            if node.op_type in PICKING and node.input[0] == entry.name and node.input[1] in constants:
                if place not in constants[node.input[1]] % entry.shape[1]:
                    continue
                is_sure = True
            reached |= dict.fromkeys(node.output, is_sure)
            yield node, is_sure


def _has_rule_for_gaps(node: Any) -> bool:
    """Tell whether a node takes NaN for a gap. Elsewhere one can become a number, as in a Relu or a forest."""
    return node.op_type == "IsNaN" or any(
        np.isnan(each.f) if node.op_type == "Imputer" else "tracks_true" in each.name and any(each.ints)
        for each in node.attribute
    )
