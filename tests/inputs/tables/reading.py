"""A table goes in, and rows or a message come out, through the public API alone.

`data` is a `Path`, a URL, an object in memory, or the text or bytes of a file. All is written to the working folder.
"""

import io
import re
import warnings
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

import distclass

NO_WARNING = pytest.mark.filterwarnings("error::distclass.DistclassWarning")
ANY_WARNING = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
_numbers = count()


def write(content, name="cases.csv"):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def saved(save, *arguments, **options):
    """The bytes that a function such as `np.save` writes."""
    save(stream := io.BytesIO(), *arguments, **options)
    return stream.getvalue()


def csv(separator=",", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


def _data(data, name):
    is_content = isinstance(data, bytes) or (isinstance(data, str) and "://" not in data[:12])
    return write(data, name) if is_content else data


def _values(column):
    return [None if pd.isna(value) is True else value for value in column.tolist()]


class Rows(dict):
    """Each column of a store as a list, with None for missing. Ids that are just row numbers are left out."""

    def __init__(self, result):
        self.frame = distclass.read(result["store"])
        self.names, self.set_aside, self.warnings = (
            result[key] for key in ("columns", "set_aside", "warnings")
        )
        super().__init__({name: _values(column) for name, column in self.frame.items()})
        self.ids = self["id"]
        if self.ids == list(range(result["rows"])):
            del self["id"]

    @property
    def X(self):
        return self.frame[self.names].to_numpy()

    @property
    def categories(self):
        return {
            name: list(each.cat.categories) for name, each in self.frame.select_dtypes("category").items()
        }


def read(data, name="cases.csv", **options):
    return Rows(distclass.ingest(_data(data, name), f"_store{next(_numbers)}", **options))


def train(data, name="training.csv", folder=".", **options):
    model = Path(folder, f"_model{next(_numbers)}").resolve()
    distclass.train(_data(data, name), model, **{"members": "nb", "folds": 2} | options)
    return model


def predict(model, data, name="new.csv", **options):
    """The columns of the predictions as lists, and as `p` the posteriors of the first class."""
    distclass.predict(model, _data(data, name), out := f"_out{next(_numbers)}", **options)
    frame = distclass.read(out)
    found = {name: _values(column) for name, column in frame.items()}
    return found | {"p": _values(frame.filter(regex="^p_").iloc[:, 0].astype(float).round(5))}


def _says(message, needs):
    text = str(message).replace(str(Path.cwd()), "")
    return all(re.search(need, text) for need in needs)


@contextmanager
def refused(*needs):
    """Expect an InputError that has each of the patterns, in any order."""
    with warnings.catch_warnings(action="ignore"), pytest.raises(distclass.InputError) as caught:
        yield caught
    assert _says(caught.value, needs), f"{needs} not all in: {caught.value}"


@contextmanager
def warned(*needs):
    """Expect just one warning that has each of the patterns. Others are let pass."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    said = [str(each.message) for each in caught if each.category is distclass.DistclassWarning]
    assert sum(_says(text, needs) for text in said) == 1, f"{needs} not in just one of: {said}"
