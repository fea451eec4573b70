"""A user's own classifier, from an ONNX file, as the only member of a model. It is never trained."""

from contextlib import suppress
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.kernels.classes import softmax
from distclass.members.protocol import Arrays, Fitted, Member, Params, Verdict
from distclass.store.cache import cache

REFUSED = -(2**31)
_BATCH_ROWS = 1024  # unless the file fixes a number
_ROUNDING = 5e-3  # of probabilities in float16


class Wrapped(Member):
    """Makes posteriors of a file's scores. Of a picture, those are the features, which the `onnx` extractor gives.

    Its `params` name the `output` of scores, and give their `width`, whether they are `logits`, and the place of
    each class's in `order`. Of a table, the array `network` is the file, with its `digest` and any fixed `batch`.
    For each of the file's columns, they say whether it is `used`, `required` or `whole`. Its `texts` are fed for its
    categories, then for any other, and last for a gap. The outputs in `strict` are REFUSED for an unknown value.
    """

    name = "onnx"
    takes = "table"

    @classmethod
    def predict(cls, graph: Graph, fitted: Fitted, block: Node, budget: Any, first_row: int = 0) -> Node:
        return graph.add("onnx-predict", _predict, fitted.params, fitted.arrays_node(graph), block)

    @classmethod
    def seconds_per_row(cls, fitted: Fitted) -> float:
        return 1e-11 * np.size(fitted.arrays.get("network", ()))


def as_posteriors(scores: np.ndarray, are_logits: bool) -> np.ndarray:
    """Make posteriors of logits or probabilities. A lone score is the second class's. A row of neither is NaN."""
    if scores.shape[1] == 1:
        scores = np.hstack([0 * scores if are_logits else 1 - scores, scores])
    shares = softmax(scores.astype(float)) if are_logits else scores.astype(float)
    slack = np.clip(shares.shape[1] / 500, _ROUNDING, 0.1)  # each may have been rounded to 8 bits
    is_sound = (abs(shares.sum(axis=1) - 1) < slack) & (shares.min(axis=1) > -_ROUNDING)
    shares = np.where(is_sound[:, None], shares.clip(0), np.nan)
    return shares / shares.sum(axis=1, keepdims=True)


def feed(session: Any, params: Params, block: np.ndarray) -> dict[str, np.ndarray]:
    """Share a block's columns among the file's inputs. A batch of a fixed size is filled with copies."""
    block, fed, start = np.resize(block, (params["batch"] or len(block), block.shape[1])), {}, 0
    for entry in session.get_inputs():
        own, kind = slice(start, start + entry.shape[1]), entry.type[7:-1]
        values, start = block[:, own], own.stop
        if kind == "string":
            codes = np.nan_to_num(values, nan=-1).astype(int).T
            values = np.column_stack(list(map(np.take, params["texts"][own], codes)))
        fed[entry.name] = values.astype({"string": "O", "float": "float32"}.get(kind, kind))
    return fed


def _predict(params: Params, arrays: Arrays, block: np.ndarray) -> Verdict:
    scores = block
    if (network := arrays.get("network")) is not None:
        from distclass.images.runtime import stored_session  # other models of tables need no image library

        session = cache.get(
            params["digest"],
            lambda: stored_session(bytes(network), "The wrapped model"),
            lambda _: network.size,
        )
        if not all(params["used"]):
            block = np.zeros((len(block), len(params["used"])))
            block[:, params["used"]] = scores
        is_misread = np.isnan(block[:, params["required"]]).any(axis=1)
        is_misread |= (block[:, params["whole"]] % 1).any(axis=1)
        scores = np.full((len(block), params["width"]), np.nan)
        scores[~is_misread] = _scores(session, params, block[~is_misread])
    return Verdict.of(as_posteriors(scores, params["logits"])[:, params["order"]])


def _scores(session: Any, params: Params, block: np.ndarray) -> np.ndarray:
    """Halve a block until the file takes it. A row that it refuses, as for an unknown category, is NaN."""
    if len(block) <= (params["batch"] or _BATCH_ROWS):
        with suppress(Exception):  # onnxruntime's errors share no other class
            scores, *codes = session.run([params["output"], *params["strict"]], feed(session, params, block))
            scores = scores.reshape(-1, params["width"])
            for each in codes:
                scores[(each.reshape(len(scores), -1) == REFUSED).any(axis=1)] = np.nan
            return scores[: len(block)]
    if len(block) < 2:
        return np.full((len(block), params["width"]), np.nan)
    return np.vstack([_scores(session, params, half) for half in np.array_split(block, 2)])
