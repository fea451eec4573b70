"""Follows each column through the graph of a wrapped classifier, to learn its categories and its rule for gaps."""

from collections import Counter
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
    readers = Counter(name for node in nodes for name in node.input)
    # After such a node it is unknown which of several branches a column takes.
    forks = {
        node.output[0]
        for node in nodes
        if node.op_type == "Split" or (node.op_type in {*PICKING, "Slice"} and readers[node.input[0]] > 1)
    }

    def describe(entry: Any, place: int) -> Params:
        path, texts = list(_path(entry, place, nodes, constants, forks)), None
        required = bool(path) and not any(node.output[0] in aware for node, is_sure in path if is_sure)
        if "string" in entry.type:
            lists = [
                [text.decode() for text in each.strings]
                for node, _ in path
                for each in node.attribute
                if each.name in ("cats_strings", "keys_strings")
            ]
            learnt = next((each for each in lists if each[-1] in _GAPS), [""])
            texts = [
                *dict.fromkeys(text for each in lists for text in each if text),
                OTHER_CATEGORY,
                learnt[-1],
            ]
            required = learnt[-1] == "None" and learnt == sorted(learnt)  # it may as well be the word
        is_whole = "int" in entry.type or "bool" in entry.type
        return {
            "texts": texts,
            "required": required,
            "whole": is_whole,
            "used": bool(path) or entry.shape[1] > 1,
        }

    columns = [describe(entry, place) for entry in inputs for place in range(entry.shape[1])]
    return {key: [each[key] for each in columns] for key in columns[0]}


def is_strict_encoder(node: Any) -> bool:
    """Tell an OrdinalEncoder that raises an error on an unknown value: its export has no default."""
    return node.op_type == "LabelEncoder" and [each.name for each in node.attribute][1:] == ["values_int64s"]


def _path(
    entry: Any, place: int, nodes: Any, constants: dict[str, np.ndarray], forks: set[str]
) -> Iterator[tuple[Any, bool]]:
    """List the nodes that a column of an input may reach, each with whether it surely does."""
    reached = {entry.name: True}
    for node in nodes:
        if sources := [reached[name] for name in node.input if name in reached]:
            is_sure = any(sources) and node.output[0] not in forks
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
