"""`load_model`: a stored model, for use from Python."""

import os
import tempfile
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.model.files import open_model
from distclass.options.parsing import PathLike
from distclass.pipeline.job import Options
from distclass.pipeline.predict import predict
from distclass.store.location import Location
from distclass.store.predictions import Predictions
from distclass.store.publish import temporary_folder


class StoredModel(os.PathLike[str]):
    """A model folder that has been opened and checked. It can stand wherever a model's path can."""

    def __init__(self, location: Location) -> None:
        model = open_model(location)
        self._location = location
        self.model_id: str = str(model.model_id)
        self.classes: list[Any] = list(model.classes)
        self.features: list[str] = model.schema.names
        self.members: dict[str, dict[str, Any]] = model.training["members"]

    def __fspath__(self) -> str:
        return str(self._location)

    def __repr__(self) -> str:
        return f"<distclass model {self.model_id} at {self._location!r}>"

    def predict(self, data: Any, **options: Unpack[Options]) -> np.ndarray:
        """The fused class of each row. Takes the data and the keywords of `distclass.predict`."""
        labels = self._columns(data, ["label"], options)["label"]
        return np.array(labels.to_pylist(), object) if labels.null_count else np.asarray(labels.to_numpy())

    def predict_proba(self, data: Any, **options: Unpack[Options]) -> np.ndarray:
        """The posteriors, rows × `classes`; NaN for a row that has none."""
        table = self._columns(data, [f"p_{name}" for name in self.classes], options)
        return np.column_stack([column.to_numpy() for column in table.columns])

    def _columns(self, data: Any, names: list[str], options: Options) -> pa.Table:
        parent = Location.of(options.get("scratch") or tempfile.gettempdir())
        with temporary_folder(parent, "scratch") as folder:
            if options.get("dry_run"):
                raise InputError("dry_run= gives no answers. Use distclass.predict for a plan.")
            if predict(self, data, folder / "predictions", **options)["model_id"] != self.model_id:
                raise InputError(
                    f"The model at {self._location!r} was replaced after it was loaded. Load it again."
                )
            return pa.concat_tables(Predictions.open(folder / "predictions").tables(names))


def load_model(path: PathLike) -> StoredModel:
    """Open and check a model folder. No code in it is run."""
    return StoredModel(Location.of(path))
