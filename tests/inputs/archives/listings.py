"""An archive as it is listed, before any image is decoded. No public function stops there."""

import tempfile
from types import SimpleNamespace

from distclass.compute.workspace import Workspace
from distclass.inputs.opening import open_rows
from distclass.model.recipe import parse_settings
from distclass.options.declared import IngestOptions
from distclass.options.parsing import parse

_SCRATCH, _WORKSPACES = tempfile.TemporaryDirectory(), []


def source_of(data, model_schema=None, classes=None, workspace=None, **options):
    workspace = workspace or Workspace(tempfile.mkdtemp(dir=_SCRATCH.name) + "/unused", options)
    _WORKSPACES.append(workspace)  # whose scratch would vanish with it
    return open_rows(
        workspace, data, parse(IngestOptions, options), parse_settings(options), model_schema, classes
    )


def listed(*arguments, **options):
    """The whole listing, in columns."""
    archive = source_of(*arguments, **options).archive
    block = archive.block(range(len(archive)))
    names = {"ids": "id", "versions": "source_version", "labels": "label", "groups": "group", "paths": "path"}
    columns = {plural: block.columns.get(name) for plural, name in names.items()}
    return SimpleNamespace(**columns, kept=block.kept, schema=archive.schema, skipped=archive.skipped.total())


def recognised(*arguments, **options):
    return source_of(*arguments, **options).listing is not None
