"""`ingest`: anything that can be read, into a feature store."""

from typing import Any, Unpack

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.inputs.archives.features import tidy
from distclass.inputs.archives.pictures import draw_preview
from distclass.inputs.lookup import repairing
from distclass.inputs.opening import open_rows
from distclass.inputs.rows import Rows
from distclass.inputs.storing import take_census
from distclass.messages import announcing, warn
from distclass.model.recipe import parse_settings
from distclass.options.declared import IngestOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.store import feature_store
from distclass.store.caches import Caches
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publish_file

_PREVIEW = Output("a picture", lambda _file: True)


@verb
def ingest(data: Any, store: PathLike, **options: Unpack[IngestOptions]) -> dict[str, Any]:
    """Read `data` once into a feature store, which every other verb then reads in place.

    Parameters
    ----------
    data : path, DataFrame or array
        A table, an array file, zarr, or an archive of images; or a NumPy, Dask, pandas, Arrow or sparse object.
    store : path
        The folder to write.
    **options
        The options of `distclass ingest`, such as `label`, `group`, `extractor` and `preview`.

    Returns
    -------
    dict
        What `--json` prints: `rows`, `columns`, `classes`, and what was `set_aside` or `failed`.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> distclass.ingest(X, "store", y=y)["classes"]
    {'0': 59, '1': 71, '2': 48}
    """
    return _ingest(data, store, options, None)


@verb
def ingest_cached(
    data: Any, store: PathLike, cache: Location, **options: Unpack[IngestOptions]
) -> dict[str, Any]:
    """Ingest as a job does, which measures only the images that its `cache` lacks."""
    caches = Caches(cache, Location.of(store))
    with Workspace(store, options) as workspace:
        return repairing(workspace, caches, lambda: _ingest(data, store, options, caches))


def _ingest(data: Any, store: PathLike, options: IngestOptions, caches: Caches | None) -> dict[str, Any]:
    with Workspace(store, options) as workspace:
        settings = parse_settings(options, trains=False)
        folder = workspace.publishing(feature_store.OUTPUT, options["overwrite"])
        source = open_rows(workspace, data, options, settings, caches=caches)
        preview = None if options["preview"] is None else Location.of(options["preview"])
        if preview:
            _check_preview(preview, source, options["overwrite"])
        with source.watching():
            dataset = source.write_store(folder)
        if not dataset.rows and not options["where"]:
            raise InputError(f"{source.name!r} has no rows, so there is nothing to store.")
        if workspace.dry_run:
            return workspace.plan(dataset.rows, dataset.schema)
        census = take_census(workspace, dataset)
        result: dict[str, Any] = {"store": str(workspace.output), "skipped": 0, "resumed": source.resumed}
        if census.first_failure:
            warn(
                f"{census.failed:,} of the {dataset.rows:,} images could not be measured; the store's `error` "
                f"column says why. The first is {census.first_failure[0]!r}: {census.first_failure[1]}"
            )
        if (archive := source.archive) is not None:
            result |= archive.counts()
            if caches:
                tidy(workspace, archive, caches)
                caches.keep_only(caches.opened)
            if preview:
                picture = draw_preview(workspace, archive, settings)
                with announcing(preview):
                    publish_file(preview, picture)
                result["preview"] = str(preview)
        return dataset.summary(census, **result)


def _check_preview(file: Location, source: Rows, overwrite: bool) -> None:
    if not source.listing:
        raise InputError(f"--preview {file!r} shows images, and the data has none. Leave it out.")
    if not file.name.lower().endswith(".png"):
        raise InputError(f"--preview {file!r} should be a file whose name ends in .png.")
    inside = {"the archive, and would be read as an image": source.data, "the store": source.workspace.output}
    for what, folder in inside.items():
        if isinstance(folder, Location) and file.is_within(folder):
            raise InputError(f"--preview {file!r} is inside {what}. Choose another path.")
    check_target(file, _PREVIEW, overwrite)
    if file.is_local and not file.parent.is_dir():
        raise InputError(f"--preview {file!r} is in a folder that does not exist. Make it first.")
