"""Makes a model of a user's own classifier in an ONNX file, which is tried once to learn what its scores are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

import numpy as np

from distclass.errors import InputError, quoted
from distclass.images.runtime import Feed, outputs_of, reason, tried_session
from distclass.kernels.fusion import Fusion
from distclass.members.protocol import Arrays, Fitted, Params
from distclass.members.wrapped import as_posteriors, feed
from distclass.messages import note
from distclass.model.domain import Limits
from distclass.model.fused import MemberRecord, Model, TrainingRecord
from distclass.model.preprocess import Preprocessor
from distclass.model.views import Fusions
from distclass.store.networks import read_networks
from distclass.store.schema import Feature, Schema, class_position

_RESHAPING = {"Cast", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}
_LINEAR, _SQUASHING = {"Add", "Conv", "Gemm", "MatMul"}, {"Sigmoid", "Softmax"}
_FOR_GAPS = ("Imputer", "IsNaN", "TreeEnsemble")  # elsewhere a NaN can become a number, as in a Relu


@dataclass(frozen=True)
class Wrapping:
    file: Any  # an onnx.ModelProto
    title: str
    classes: list[Any]  # in the order of the scores, unless the file names them

    def of_pictures(self, schema: Schema) -> Model:
        """Wrap a network whose outputs the `onnx` extractor has made into the features of a schema."""
        [content] = read_networks(schema).values()
        fed = Feed.of(session := tried_session(content, self.title))
        params = self._scores(outputs_of(session, fed, np.full((1, 1), 0.5, np.float32)), fed.batch)
        features = tuple(Feature(f"{params['output']}_{at}") for at in range(params["width"]))
        return self._model(replace(schema, features=features), params, {}, self.classes)

    def of_table(self, columns: Sequence[str]) -> Model:
        """Wrap a classifier that takes one matrix, or an input for each column."""
        nodes, named = self.file.graph.node, self._named_classes()
        for node in [
            node for node in nodes if node.op_type == "ZipMap"
        ]:  # it makes a list of maps of a matrix
            nodes.remove(node)
            for output in self.file.graph.output:
                if output.name in node.output:
                    output.Clear()
                    output.name = node.input[0]
        content, attributes = (
            self.file.SerializeToString(),
            [each for node in nodes for each in node.attribute],
        )
        for each in attributes:
            if each.name == "zeros":  # an encoder is not to refuse the trial's categories
                each.i = 1
        session = tried_session(self.file.SerializeToString(), self.title)
        batch = session.get_inputs()[0].shape[0]
        params: Params = {
            "digest": sha256(content).hexdigest(),
            "batch": batch if isinstance(batch, int) else 0,
            "texts": sorted({text.decode() for each in attributes for text in each.strings if text}),
            "takes_gaps": any(node.op_type.startswith(_FOR_GAPS) for node in nodes),
        }
        schema = self._schema(session.get_inputs(), tuple(params["texts"]), columns)
        rows, names = (
            np.where(schema.levels, np.nan, [[1], [2]]),
            [each.name for each in session.get_outputs()],
        )
        try:
            first, again = (
                dict(zip(names, session.run(names, feed(session, params, block)), strict=True))
                for block in (rows[:1], rows)
            )
        except Exception as error:  # onnxruntime's errors share no other class
            raise InputError(
                f"{self.title} fails on a row of ones: {reason(error)}. Export it again."
            ) from None
        params |= self._scores(first, params["batch"] or 1)
        if not np.allclose(first[params["output"]][0], again[params["output"]][0], 1e-3, 1e-3):
            raise InputError(
                f"{self.title} gives one row varying scores. Export it in evaluation mode, without dropout."
            )
        return self._model(schema, params, {"network": np.frombuffer(content, np.uint8)[None]}, named)

    def _schema(self, inputs: list[Any], texts: tuple[str, ...], columns: Sequence[str]) -> Schema:
        """Name the features: as given, else after inputs of one column each, else by their place."""
        if any(list(map(type, entry.shape[1:])) != [int] for entry in inputs):
            shapes = [entry.shape for entry in inputs]
            raise InputError(
                f"{self.title} takes {shapes}. Export it for one picture, or for rows of a fixed width."
            )
        categories = [
            texts if "string" in entry.type else None for entry in inputs for _ in range(entry.shape[1])
        ]
        if not (names := columns or [entry.name for entry in inputs if 1 < len(inputs) == len(categories)]):
            note("Without --columns, the columns of DATA are matched by their position.")
        elif not len(set(names)) == len(names) == len(categories):
            raise InputError(
                f"{self.title} takes {len(categories)} columns. Name each once in --columns, in its order."
            )
        return Schema(
            tuple(map(Feature, names or Schema.positional(len(categories)).names, categories)), bool(names)
        )

    def _scores(self, outputs: dict[str, Any], rows: int) -> Params:
        """Find the output that holds the scores, and their kind. If several do, they must agree."""
        found, answers, count = [], [], len(self.classes)
        # What scikit-learn gives in place of probabilities is a margin or a regression, and no logit.
        is_network = self.file.producer_name != "skl2onnx" and not any(
            node.domain == "ai.onnx.ml" for node in self.file.graph.node
        )
        for name, values in outputs.items():
            width, last = np.size(values) // rows, self._last_operator(name)
            is_lone = width == count - 1 == 1 and last in _LINEAR | _SQUASHING
            if np.asarray(values).dtype.kind == "f" and (is_lone or width == count in values.shape):
                scores = values.reshape(rows, width)[:1]
                are_shares = last in _SQUASHING or (
                    width > 1 and np.isfinite(as_posteriors(scores, False)).all()
                )
                are_logits = is_network and not are_shares
                if np.isfinite(answer := as_posteriors(scores, are_logits)).all() and (
                    are_shares or are_logits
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

    def _last_operator(self, name: str) -> Any:
        """Name the operator that gave an output its values."""
        for node in reversed(self.file.graph.node):
            if name in node.output:
                if node.op_type not in _RESHAPING:
                    return node.op_type
                name = node.input[0]
        return None

    def _named_classes(self) -> list[Any]:
        """List the classes in the order of the scores. A file that names them knows best."""
        from onnx.numpy_helper import to_array

        constants, stated = {each.name: each for each in self.file.graph.initializer}, []
        for node in self.file.graph.node:  # the last to speak is the outermost model
            for each in node.attribute:
                if "classlabels" in each.name:
                    stated = [text.decode() for text in each.strings] or list(each.ints)
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] in constants:
                stated = to_array(constants[node.input[0]]).ravel().tolist()
        if stated and all(class_position(name, stated) >= 0 for name in self.classes):
            return stated
        if str in map(type, stated):
            raise InputError(
                f"{self.title} has the classes {quoted(stated, most=12)}. Give those in --classes."
            )
        return self.classes

    def _model(self, schema: Schema, params: Params, arrays: Arrays, named: list[Any]) -> Model:
        """Make a model that changes none of its member's answers. Its classes are sorted, as a trained one's are."""
        classes = tuple(sorted(self.classes))
        member = Fitted(params | {"order": [class_position(name, named) for name in classes]}, arrays)
        record = TrainingRecord(
            features=len(schema.features),
            classes=dict.fromkeys(map(str, classes), 0),
            columns=schema.names,
            members={"onnx": MemberRecord({key: params[key] for key in ("output", "logits")}, None, 1, [])},
        )
        fusions = Fusions(["onnx"], {("",): Fusion.bayes(np.ones(len(classes)), [True])})
        parts = {"": Preprocessor.assumed(schema)}, {"onnx": member}, fusions, None, record
        return Model(schema, np.dtype(float), classes, False, None, *parts, limits=Limits.unchecked(schema))
