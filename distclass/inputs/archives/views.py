"""Puts the views of some images side by side, and says in each row which it lacks and which are in doubt."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distclass.images.children import ImageView, Measured
from distclass.inputs.reader import Block
from distclass.store.feature_store import ANY_COLUMN

LEFT_OUT = " failed, so it is left out: "


def left_out(view: str, cause: str) -> str:
    return f"The view {view!r}{LEFT_OUT}{cause}"


def without_files(listed: Block) -> Block:
    """Leave out the columns that only say where an image is, and what is to be done with it."""
    columns = {name: column for name, column in listed.columns.items() if ANY_COLUMN.fullmatch(name)}
    return Block(listed.X[:, :0], columns, listed.kept)


def view_block(view: ImageView, measured: Sequence[Measured]) -> Block:
    """An image that cannot be measured gets an `error`, and NaN for features."""
    X = np.full((len(measured), view.width), np.nan if view.dtype.kind == "f" else 0, view.dtype)
    for row, each in enumerate(measured):
        if each.value is not None:
            X[row] = np.frombuffer(each.value, view.dtype)
    names = ("error", "warning") if view.warns else ("error",)
    return Block(
        X, {name: pa.array([getattr(each, name) for each in measured], pa.string()) for name in names}
    )


def joined_views(views: Sequence[ImageView], parts: Sequence[Block], listed: Block) -> Block:
    """Give the listed rows their features, before those of --with. A row fails only if every view of its image did."""
    columns = without_files(listed).columns
    if len(parts) == 1 and not listed.X.shape[1]:
        own = {name: column for name, column in parts[0].columns.items() if name in ("error", "warning")}
        return Block(parts[0].X, columns | own, listed.kept)
    failed = np.column_stack(
        [part.columns["error"].is_valid().to_numpy(zero_copy_only=False) for part in parts]
    )
    features = [np.where(failed[:, [place]], np.float32("nan"), part.X) for place, part in enumerate(parts)]
    is_lost, said = np.all(failed, axis=1).ravel(), defaultdict[int, dict[str, None]](dict)
    for view, part in zip(views, parts, strict=True):
        for name in {"error", "warning"} & part.columns.keys():
            for row in np.flatnonzero(part.columns[name].is_valid().to_numpy(zero_copy_only=False)).tolist():
                text = part.columns[name][row].as_py()
                said[row][text if name == "warning" or is_lost[row] else left_out(view.name, text)] = None
    texts = np.array([" ".join(said.get(row, ())) for row in range(len(failed))], object)
    columns["error"] = pa.array(texts, pa.string(), mask=~is_lost)
    columns["warning"] = pa.array(texts, pa.string(), mask=is_lost | (texts == ""))
    return Block(np.hstack([*features, listed.X]), columns, listed.kept)
