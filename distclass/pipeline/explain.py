"""`explain`: show which parts of some cases a stored model's answers rest on."""

from typing import Any, Unpack

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.evaluation.explanation import explain_rows
from distclass.evaluation.folder import CASES
from distclass.inputs.opening import open_rows
from distclass.inputs.tables.columns import ReadOptions
from distclass.messages import gathered_warnings, warn
from distclass.model.files import open_model
from distclass.model.recipe import parse_settings
from distclass.options.declared import ExplainOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.report.page import render
from distclass.store.formats import Format
from distclass.store.publish import Output

_FORMAT, _TABLE = Format("explanations", 1), "explanations.parquet"
_OUTPUT = Output("explanations", lambda at: set(at.files()) == {_TABLE, CASES}, _TABLE)


@verb
def explain(model: PathLike, data: Any, out: PathLike, **options: Unpack[ExplainOptions]) -> dict[str, Any]:
    """Replace each part of the first cases of `data` in turn, and measure how far the model's answer moves.

    A part is a column or a family of them, a square of a picture, a slice of a volume, or a picture of a case.

    Parameters
    ----------
    model : path
        A folder that `train` or `wrap` wrote, or what `load_model` returned.
    data : path, DataFrame or array
        The cases, with the model's columns.
    out : path
        The folder to write: `explanations.parquet`, and `cases.html` with maps and bars.
    **options
        The options of `distclass explain`, such as `where` and `limit`.

    Returns
    -------
    dict
        What `--json` prints: the paths `explanations` and `page`, the `rows` that were taken `of` all, and how
        many of them `failed`.

    Examples
    --------
    >>> import distclass, pandas
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> _ = distclass.train(X, "model", y=y, members="nb")
    >>> result = distclass.explain("model", X, "why", limit=2)
    >>> pandas.read_parquet(result["explanations"]).groupby("id").size().tolist()
    [13, 13]
    """
    with Workspace(out, options) as workspace:
        settings, fitted = parse_settings(options, trains=False), open_model(model)
        folder = workspace.publishing(_OUTPUT, options["overwrite"])
        given = settings, fitted.schema, fitted.classes, False, ReadOptions(only_lists=True)
        source = open_rows(workspace, data, options, *given)
        with source.watching():
            reader = source.reader if source.archive is None else source.archive.reader()
            rows = range(min(options["limit"], reader.rows))
            found = explain_rows(
                workspace,
                [fitted] * len(rows),
                reader,
                rows,
                source.archive or reader.images,
                options,
                settings,
                lambda: open_rows(workspace, data, options | {"where": ()}, *given).reader,
            )
        if failed := sum(bool(each["error"]) for each in found) // len(fitted.class_names):
            warn(f"{failed:,} of the {len(rows):,} cases cannot be explained. {CASES} says why.")
        texts = dict.fromkeys(
            [*["target"] * bool(fitted.schema.targets), "label", "unfamiliar", "part"], pa.string()
        )
        numbers = dict.fromkeys(["effect", "left", "top", "right", "bottom"], pa.float64())
        schema = pa.schema({"id": reader.empty.columns["id"].type, **texts, **numbers})
        table = pa.Table.from_pylist(
            [each | part for each in found if not each["error"] for part in each["parts"]], schema
        )
        result = {
            "explanations": str(workspace.output / _TABLE),
            "page": str(workspace.output / CASES),
            "model_id": fitted.model_id,
            "rows": len(rows),
            "of": reader.rows,
            "failed": failed,
        }
        shown = {"explanations": found, "warnings": gathered_warnings()}
        (folder / CASES).write_bytes(render("explanations.html", **result | shown, data=reader.name))
        (folder / _TABLE).write_bytes(_FORMAT.parquet(table, {"model_id": fitted.model_id}))
        return result
