from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from distclass.inputs.tables import columns, delimited, guards, libsvm
from distclass.inputs.tables.columns import read_options
from distclass.inputs.tables.reading import Table, read_table
from distclass.messages import gathering
from distclass.store.location import Location


@dataclass
class Found:
    """What `read_table` returned and streamed, in plain Python."""

    table: Table
    blocks: list

    def __getattr__(self, name):
        if name in ("ids", "labels", "groups"):
            values = getattr(self.table, name)
            return None if values is None else values.to_pylist()
        return getattr(self.table if name in ("rows", "schema") else self.table.schema, name)

    @property
    def X(self):
        return np.vstack(self.blocks) if self.blocks else np.empty((0, len(self.names)))

    @property
    def columns(self):
        """Each feature's values: categories by name, and None for missing."""
        return {
            feature.name: [
                None if np.isnan(value) else feature.categories[int(value)] if feature.categories else value
                for value in column.tolist()
            ]
            for feature, column in zip(self.features, self.X.T, strict=True)
        }

    @property
    def content(self):
        return self.columns, self.ids, self.labels, self.groups


@pytest.fixture(scope="session")
def read():
    def read(data, **options):
        blocks = []
        data = Location.of(data) if isinstance(data, Path | str) else data
        with gathering():  # as within a verb
            table = read_table(data, read_options(**options), blocks.append)
        assert sum(map(len, blocks)) == table.rows
        assert len({block.dtype for block in blocks}) <= 1
        for block in blocks:
            assert block.flags.c_contiguous and block.shape[1:] == (len(table.schema.features),)
        for values in (table.ids, table.labels, table.groups):
            assert values is None or len(values) == table.rows
        return Found(table, blocks)

    return read


@pytest.fixture
def write(tmp_path):
    def write(content, name="cases.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read_text(read, write):
    return lambda content, name="cases.csv", **options: read(write(content, name), **options)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few dozen rows take the paths of a huge one."""
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 150)
    monkeypatch.setattr(libsvm, "BLOCK_CHARACTERS", 20)
    monkeypatch.setattr(columns, "BLOCK_CELLS", 24)
    monkeypatch.setattr(guards, "MOST_ROWS", 25)
