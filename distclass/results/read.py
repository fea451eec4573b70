"""`read`: a feature store or predictions, as a DataFrame."""

import numpy as np
import pandas as pd
import pyarrow as pa

from distclass.errors import InputError
from distclass.inputs.tables.columns import ROLES
from distclass.nightly.output import find_predictions
from distclass.options.parsing import PathLike
from distclass.store import feature_store, model_files
from distclass.store.feature_store import Dataset
from distclass.store.location import Location
from distclass.store.predictions import Predictions


def read(path: PathLike) -> pd.DataFrame:
    """Read all of a feature store or of predictions into memory, and check it on the way.

    Parameters
    ----------
    path : path
        A feature store; or predictions, an evaluation, a run, or a job's output, which stands for its latest run.

    Returns
    -------
    DataFrame
        The columns of the predictions. Of a store: `id`, the labels and `group`, the features, and all else it holds.

    Examples
    --------
    >>> import distclass
    >>> _ = distclass.ingest([[1.5, 2], [3, 4]], "store", y=["a", "b"])
    >>> distclass.read("store")
       id label   x0   x1
    0   0     a  1.5  2.0
    1   1     b  3.0  4.0
    """
    location = Location.of(path)
    if feature_store.read_manifest(location) is not None:
        return _frame(feature_store.open_store(location))
    if model_files.is_model(location):
        raise InputError(f"{location!r} is a model, and holds no table. Open it with distclass.load_model.")
    return pa.concat_tables(Predictions.open(find_predictions(location)).tables()).to_pandas()


def _frame(dataset: Dataset) -> pd.DataFrame:
    from distclass.inputs.reader import stored_block  # slow to import, and predictions do without

    block, schema = stored_block(dataset, range(dataset.rows)), dataset.schema
    features = pd.DataFrame(block.X, columns=schema.names, copy=False)
    for each in schema.features:
        if each.categories is not None:
            codes = np.nan_to_num(features[each.name].to_numpy(), nan=-1).astype(int)
            features[each.name] = pd.Categorical.from_codes(codes, each.categories)
    kept = {
        name: column for name, column in block.kept.items() if name not in (*schema.names, *schema.targets)
    }
    taken, roles, own = {*schema.names, *kept}, dict[str, pa.Array](), dict[str, pa.Array]()
    targets = {column: name for name, column in schema.label_columns.items() if name}
    for column, values in block.columns.items():
        if column not in (*feature_store.COLUMNS, *targets):  # the hashes of a key
            continue
        name = targets.get(column, column)
        while name in taken:  # the source's own column keeps its name
            name += "_"
        taken.add(name)
        (roles if column in (*ROLES, *targets) else own)[name] = values
    before, after = (
        pa.table(columns).to_pandas(integer_object_nulls=True) for columns in (roles, kept | own)
    )
    return pd.concat([before, features, *[after] * bool(kept or own)], axis=1)
