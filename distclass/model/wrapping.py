"""Makes a model of a user's own classifier in an ONNX file, which is tried once to learn what its scores are."""

import re
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import compress
from typing import Any

import numpy as np

from distclass.errors import InputError, quoted
from distclass.images.runtime import Feed, outputs_for, outputs_of, reason, tried_session
from distclass.kernels.fusion import Fusion
from distclass.members.protocol import Arrays, Fitted, Params
from distclass.members.wrapped import REFUSED, as_posteriors, feed
from distclass.messages import note
from distclass.model.domain import Limits
from distclass.model.fused import MemberRecord, Model, TrainingRecord
from distclass.model.preprocess import Preprocessor
from distclass.model.views import Fusions
from distclass.model.wrapped_columns import PICKING, describe_columns, is_strict_encoder
from distclass.store.networks import read_networks
from distclass.store.schema import OTHER_CATEGORY, Feature, Schema, class_position

# Operators that end the search for how scores were made: they weigh, or give no probability
_UNBOUNDED = re.compile("Conv|Gemm|MatMul|Einsum|Log|Shape|DynamicQuantize")
_SQUASHING = {"Exp", "HardSigmoid", "Sigmoid", "Softmax"}
_OF_FREE_TEXT = {"MurmurHash3", "StringSplit", "TfIdfVectorizer", "Tokenizer"}


class Wrapping:
    def __init__(self, file: Any, title: str, classes: list[Any]) -> None:
        """`file` is an onnx.ModelProto. The classes are in the order of the scores, unless it names them."""
        from onnx.numpy_helper import to_array

        self.file, self.nodes, self.title = file, file.graph.node, title
        picks = {name for node in self.nodes if node.op_type in PICKING for name in node.input}
        self.constants = {
            each.name: to_array(each).ravel() for each in file.graph.initializer if each.name in picks
        }
        self.classes, self.named = tuple(sorted(classes)), self._in_order(classes)
        self.takes_table = any(len(entry.type.tensor_type.shape.dim) == 2 for entry in file.graph.input[:1])

    def of_pictures(self, schema: Schema) -> Model:
        """Wrap a network whose outputs the `onnx` extractor has made into the features of a schema."""
        [content] = read_networks(schema).values()
        fed = Feed.of(session := tried_session(content, self.title))
        params = self._scores(outputs_of(session, fed, np.full((1, 1), 0.5, np.float32)), fed.batch)
        features = tuple(Feature(f"{params['output']}_{at}") for at in range(params["width"]))
        return self._model(replace(schema, features=features), params, {})

    def of_table(self, columns: Sequence[str]) -> Model:
        """Wrap a classifier that takes one matrix, or an input for each column."""
        nodes = self.nodes
        # A list of maps gives way to the matrix that it was made of.
        for node in [node for node in nodes if node.op_type == "ZipMap"]:
            nodes.remove(node)
            for output in self.file.graph.output:
                if output.name in node.output:
                    output.Clear()
                    output.name = node.input[0]
        for node in (strict := list(filter(is_strict_encoder, nodes))):
            node.attribute.add(name="default_int64", type="INT", i=REFUSED)
            self.file.graph.output.add(name=node.output[0])
        content = self.file.SerializeToString()
        for each in (each for node in nodes for each in node.attribute if each.name == "zeros"):
            each.i = 1  # an encoder is not to refuse the trial's categories
        session = tried_session(self.file.SerializeToString(), self.title)
        inputs = session.get_inputs()
        if any(list(map(type, entry.shape[1:])) != [int] for entry in inputs):
            raise InputError(
                f"{self.title} takes {[entry.shape for entry in inputs]}. Export it for rows of a fixed width."
            )
        if any(node.op_type in _OF_FREE_TEXT for node in nodes):
            raise InputError(f"{self.title} reads free text. Export it for numbers and categories.")
        params, batch = describe_columns(inputs, nodes, self.constants), inputs[0].shape[0]
        params |= {
            "strict": [node.output[0] for node in strict],
            "digest": sha256(content).hexdigest(),
            "batch": batch if isinstance(batch, int) else 0,
        }
        schema = self._schema(
            [each.name for each in inputs for _ in range(each.shape[1])], params["texts"], columns
        )
        rows = np.where(schema.levels, np.nan, [[1], [0]])
        try:
            first, again = (outputs_for(session, feed(session, params, block)) for block in (rows[:1], rows))
        except Exception as error:  # onnxruntime's errors share no other class
            raise InputError(
                f"{self.title} fails on a row of ones: {reason(error)}. Export it again."
            ) from None
        params |= self._scores(first, params["batch"] or 1)
        one, other = (each[params["output"]].flat[: params["width"]] for each in (first, again))
        if not np.allclose(one, other, 1e-3, 1e-3):
            raise InputError(
                f"{self.title} gives one row varying scores. Export it in evaluation mode, without dropout."
            )
        schema = replace(schema, features=tuple(compress(schema.features, params["used"])))
        return self._model(schema, params, {"network": np.frombuffer(content, np.uint8)[None]})

    def _schema(self, inputs: list[str], texts: list[Any], given: Sequence[str]) -> Schema:
        """Name the features: after inputs of their own, else in the given order, else by place."""
        own, names = list(map(_exported, inputs)), list(given)
        if not len(set(given)) == len(given) in (0, len(own)):
            raise InputError(
                f"{self.title} takes {len(own)} columns. Name each once in --columns, in its order."
            )
        if 1 < len(inputs) == len(set(inputs)) and set(given) in (set(), set(inputs)):
            names = inputs
        elif 1 < len(own) == len(set(own)) == len(set(map(_exported, given))):
            alike = {_exported(name): name for name in given if _exported(name) in own}
            rest = (name for name in given if name not in alike.values())
            names = [alike.get(name) or next(rest) for name in own]
        elif not given:
            note("Without --columns, the columns of DATA are matched by their position.")
        kinds = [each and (*map(str.strip, each[:-2]), OTHER_CATEGORY) for each in texts]
        if any(len(set(each)) < len(each) for each in kinds if each):
            raise InputError(
                f"{self.title} has categories that differ only by spaces around them. Train it without those."
            )
        return Schema(tuple(map(Feature, names or Schema.positional(len(own)).names, kinds)), bool(names))

    def _scores(self, outputs: dict[str, Any], rows: int) -> Params:
        """Find the output that holds the scores, and their kind. If several do, they must agree."""
        found, answers, count = [], [], len(self.classes)
        # What scikit-learn gives in place of probabilities is a margin or a regression, and no logit.
        is_network = self.file.producer_name != "skl2onnx" and all(
            node.domain != "ai.onnx.ml" for node in self.nodes
        )
        for name, values in outputs.items():
            width, last = np.size(values) // rows, self._last_operators(name)
            is_lone = width == count - 1 == 1 and not last & {"Relu", "Tanh"}
            if np.asarray(values).dtype.kind == "f" and (is_lone or width == count in values.shape):
                scores = values.reshape(rows, width)[:1]
                adds_up = width > 1 and np.isfinite(as_posteriors(scores, False)).all()
                are_logits = not (adds_up or last & _SQUASHING)
                if np.isfinite(answer := as_posteriors(scores, are_logits)).all() and (
                    is_network or not are_logits
                ):
                    answers.append(answer)
                    found.append({"output": name, "width": width, "logits": are_logits})
        if not found or np.ptp(answers, axis=0).max() > 0.01:
            shapes = ", ".join(
                f"{name!r} in the shape {list(np.shape(each))}" for name, each in outputs.items()
            )
            raise InputError(
                f"{self.title} gives {shapes}, and --classes names {count}. Export it with one output that has a score "
                "for each class: a network's logits, or probabilities that add up to 1, as of `predict_proba`."
            )
        return found[0]

    def _last_operators(self, name: str) -> set[str]:
        """Name the operators between the last layer and an output."""
        sources, found = {name}, set()
        for node in reversed(self.nodes):
            if sources.intersection(node.output) and not _UNBOUNDED.search(node.op_type):
                sources.update(node.input)
                found.add(node.op_type.removeprefix("QLinear"))
        return found

    def _in_order(self, classes: list[Any]) -> list[Any]:
        """List the classes in the order of the scores. A file that names them knows best."""
        stated = []
        for node in self.nodes:  # the last to speak is the outermost model
            for each in node.attribute:
                if "classlabels" in each.name:
                    stated = [text.decode() for text in each.strings] or list(each.ints)
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] in self.constants:
                stated = self.constants[node.input[0]].tolist()
        if stated and all(class_position(name, stated) >= 0 for name in classes):
            return stated
        # Numbers may be given words, but only those that count from 0 other numbers.
        if any(stated[:1]) and (isinstance(stated[0], str) or not isinstance(classes[0], str)):
            raise InputError(
                f"{self.title} has the classes {quoted(stated, most=12)}. Give those in --classes."
            )
        return classes

    def _model(self, schema: Schema, params: Params, arrays: Arrays) -> Model:
        """Make a model that changes none of its member's answers. Its classes are sorted, as a trained one's are."""
        classes = self.classes
        member = Fitted(params | {"order": [class_position(name, self.named) for name in classes]}, arrays)
        record = TrainingRecord(
            features=len(schema.features),
            classes=dict.fromkeys(map(str, classes), 0),
            columns=schema.names,
            members={"onnx": MemberRecord({key: params[key] for key in ("output", "logits")}, None, 1, [])},
        )
        fusions = Fusions(["onnx"], {("",): Fusion.bayes(np.ones(len(classes)), [True])})
        parts = {"": Preprocessor.assumed(schema)}, {"onnx": member}, fusions, None, record
        return Model(schema, np.dtype(float), classes, False, None, *parts, limits=Limits.unchecked(schema))


def _exported(name: str) -> str:
    """Spell a column's name as skl2onnx does, which puts `_` for signs and before a first digit."""
    return re.sub(r"\W", "_", name).lstrip("_")
