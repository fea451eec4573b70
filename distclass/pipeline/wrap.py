"""`wrap`: make a model of a user's own classifier, from an ONNX file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.runtime import require_modules
from distclass.images.settings import IMAGE_SECTIONS
from distclass.images.views import new_measuring
from distclass.inputs.tables.role_types import labels_of_text
from distclass.model.cases import find_positives
from distclass.model.files import save_model
from distclass.model.wrapping import Wrapping
from distclass.options.declared import WrapOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, warn_unused
from distclass.options.settings import given_keys, parse_sections
from distclass.store import model_files
from distclass.store.schema import MAX_CLASSES

_RECORDED = {"onnx.size", "onnx.mean", "onnx.std", "images.stretch", "images.window"}


@verb
def wrap(file: PathLike, model: PathLike, **options: Unpack[WrapOptions]) -> dict[str, Any]:
    """Make a model of a classifier that was trained elsewhere, for `predict`, `run`, `validate` and `explain`.

    The file's input is a batch of pictures, or rows: one matrix, or an input for each column, of floats, whole
    numbers or categories. A matrix without `columns` is matched by position. Its output has a score for each class,
    or for two classes one score, of the second. Probabilities are taken as they are; logits get a softmax, and a
    lone one a sigmoid. Where the file names its classes, as scikit-learn's do, its order counts.

    A map, a regression, an SVM's margins, a sigmoid for each of several findings, and scores that vary between runs
    are refused. A row that the file would misread gets an `error`: a fraction where it takes whole numbers, a gap
    that meets no imputer, or a category that its encoder refuses. skl2onnx exports a forest without its rule for
    gaps. If an encoder's last category is `None`, that may be the word, so a gap fails its row: write `None` there.
    `ingest` makes gaps of categories such as `NA`; if the file lists one, a store's gaps count as it.

    skl2onnx's exports differ from their originals for kNN with weights, linear discriminants of two classes,
    ordinal encoders with gaps and isotonic calibration. Compare a few rows once.

    The model has no decision rule, takes no cases or volumes, and knows no training rows. So it finds no row
    unfamiliar and no drift, and a validation's baseline uses the shares of the classes in the tested data.

    Parameters
    ----------
    file : path
        An ONNX file on this machine, which takes pictures or the rows of a table.
    model : path
        The folder to write.
    **options
        The options of `distclass wrap`: `classes`, and `columns` or the `onnx.*` keys of `settings`.

    Returns
    -------
    dict
        What `--json` prints: `model_id`, `classes`, `columns`, and under `members` the output that has the scores.

    Examples
    --------
    >>> import distclass, skl2onnx
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_wine(return_X_y=True)
    >>> with open("own.onnx", "wb") as file:
    ...     _ = file.write(skl2onnx.to_onnx(GaussianNB().fit(X, y), X[:1]).SerializeToString())
    >>> _ = distclass.wrap("own.onnx", "model", classes=[0, 1, 2])
    >>> distclass.load_model("model").predict(X[[0, 177]]).tolist()
    [0, 2]
    """
    require_modules("`wrap`")
    from distclass.images.onnx_reading import read_model

    with Workspace(model, options) as workspace:
        classes = labels_of_text(pa.array(map(str, options["classes"]), pa.string())).to_pylist()
        if None in classes or not 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES:
            raise InputError(
                f"--classes should name 2 to {MAX_CLASSES:,} classes, each once, in the order of the scores."
            )
        folder = workspace.publishing(model_files.OUTPUT, options["overwrite"])
        title, given = repr(str(file)), options["settings"] or {}
        unused = set(given_keys(parse_sections(given, IMAGE_SECTIONS), *IMAGE_SECTIONS))
        settings = parse_sections({**given, "onnx.model": file}, IMAGE_SECTIONS)
        wrapping = Wrapping(read_model(Path(file).expanduser(), title), title, classes)
        if wrapping.takes_table:
            wrapped = wrapping.of_table(options["columns"])
        else:
            schema = new_measuring("onnx", settings, workspace.scratch).schema
            wrapped = wrapping.of_pictures(replace(schema, window=settings["images"].window or ()))
            unused = unused - _RECORDED | ({"--columns"} if options["columns"] else set())
        warn_unused(sorted(unused), f"on {title}")
        wrapped = replace(wrapped, positive=find_positives(options["positive"], wrapped.class_names)[""])
        model_id = save_model(wrapped, folder, workspace.runner)
        return {"model": str(workspace.output), "model_id": model_id, **wrapped.training.to_json()}
