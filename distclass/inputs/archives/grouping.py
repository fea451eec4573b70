"""Makes a manifest of cases from one of files. A case's row lists its pictures, among which a series is one."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.matrix import edges_of
from distclass.compute.pieces import Piece, Pieces
from distclass.compute.shuffle import PART, ROW, by_key
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.archives.archive import CASE, KEPT, PARTS, PICTURES, WITH, Archive, as_lists
from distclass.inputs.listing import without_change_times
from distclass.inputs.tables.label_sheet import highest
from distclass.messages import warn
from distclass.store.columns import codes_of, distinct_values, with_columns

_OF_A_PICTURE = re.compile(rf"id|path|size|source_version|changed|container|{PARTS}|(entry|at) \d+")
_OF_A_CASE = re.compile(rf"(?s)(label|group|key_|{KEPT}|{WITH}).*")
_BYTES_A_FILE = 400
Rankings = dict[str, list[Sequence[Any]]]  # by the column of each label


class _Grouped(NamedTuple):
    pictures: int
    labels: list[Any]  # the distinct ones
    # The cases whose files differ, by the column and by whether they still have a value
    mixed: Counter[tuple[str, bool]]
    examples: dict[tuple[str, bool], str]


def grouped(workspace: Workspace, archive: Archive, rankings: Rankings) -> Archive:
    """Give the files of each `CASE` one row. Of labels that differ, the highest by the `rankings` counts."""
    sources = [partial(replace(archive, shards=()).with_roles, piece) for piece in archive.files.pieces]
    group = partial(_group, rankings)
    found = by_key(workspace, "cases", [sources], CASE, group, _BYTES_A_FILE * len(archive))
    pieces = [found.parts[at] for at in sorted(found.parts)] or [
        Piece.write(archive.scratch, group(sources[0]())[0])
    ]
    labels = list(dict.fromkeys(label for each in found.results for label in each.labels))
    pictures = sum(each.pictures for each in found.results)
    cases = replace(archive, files=Pieces(pieces), labelling=None, labels=labels, pictures=pictures)
    examples = {key: name for each in found.results[::-1] for key, name in each.examples.items()}
    for key, count in sum((each.mixed for each in found.results), Counter[tuple[str, bool]]()).items():
        _report(cases, *key, count, examples[key])
    return cases.rewritten(workspace, "cases", _in_order)


def _report(cases: Archive, column: str, is_settled: bool, count: int, example: str) -> None:
    what = f"values of {column.partition(':')[2]!r}"
    if column.startswith("label"):
        what = f"labels in {cases.schema.targets[int(column[6:])]!r}" if column[5:] else "labels"
    said = f"{count:,} of the {len(cases):,} cases have pictures with different"
    if column == "group":
        raise InputError(f"{said} groups, such as {example!r}. A case must lie within one group.")
    cure = " To take the highest, train with --classes or --positive." * column.startswith("label")
    outcome = "the highest counts" if is_settled else "so get none"
    warn(
        f"{said} {what}, and {outcome}: {quoted([example])}{' and others' * (count > 1)}.{cure * (not is_settled)}"
    )


def _in_order(_number: int, cases: pa.Table) -> pa.Table:
    return cases.sort_by(ROW).drop_columns([PART, ROW]) if len(cases) else cases


def _group(rankings: Rankings, files: pa.Table) -> tuple[pa.Table, _Grouped]:
    files, edges = _together(files, codes_of(files[CASE]))
    series = pc.if_else(files["is_slice"], files["series"].fill_null(""), None)
    within = np.where(series.is_valid(), len(files) + codes_of(series), np.arange(len(files)))
    cases = codes_of(files[CASE]).astype(np.int64)
    pictures = _with_series(files, codes_of(pa.array(cases * 2 * len(files) + within)))
    own = pictures.select(list(filter(_OF_A_PICTURE.fullmatch, pictures.column_names)))
    of_cases = edges_of(np.bincount(codes_of(pictures[CASE])))
    firsts = files.take(edges[:-1])
    columns = {name: firsts[name] for name in (PART, ROW, "path", "container") if name in files.column_names}
    columns |= {"id": firsts[CASE], PICTURES: as_lists(own, of_cases), **_versions(files, edges)}
    found = _Grouped(len(pictures), [], Counter(), {})
    for name in filter(_OF_A_CASE.fullmatch, files.column_names):
        columns[name] = _agreed(
            name, files[name].combine_chunks(), edges, rankings.get(name, ()), firsts[CASE], found
        )
    found.labels.extend(distinct_values(columns["label"]) if "label" in columns else ())
    return pa.table(columns), found


def _together(files: pa.Table, codes: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    """Sort rows by their codes, and give the edges of each code's."""
    return files.take(np.argsort(codes, kind="stable")), edges_of(np.bincount(codes))


def _with_series(files: pa.Table, codes: np.ndarray) -> pa.Table:
    """Make one row of the slices that share a code. It lists their files as its `PARTS`."""
    files, edges = _together(files, codes)
    firsts = files.take(edges[:-1])
    merged = {}
    if pc.any(firsts["is_slice"]).as_py():
        merged = _versions(files, edges) | {"id": firsts["series"].fill_null("")}
        merged = {
            name: pc.if_else(firsts["is_slice"], values, firsts[name]) for name, values in merged.items()
        }
    merged[PARTS] = as_lists(
        files.select(["path", "size"]), edges, pc.invert(firsts["is_slice"].combine_chunks())
    )
    return with_columns(firsts, merged)


def _versions(files: pa.Table, edges: np.ndarray) -> dict[str, pa.Array]:
    """Give each run of files a size, a version and a change time, which follow from theirs as a file's would."""
    versions = files["source_version"]
    paths, marked, plain, changed = (
        each.to_pylist()
        for each in (files["path"], versions, without_change_times(versions), files["changed"])
    )
    sizes, found, times = np.diff(edges_of(files["size"].to_numpy())[edges]), [], []
    for size, (start, stop) in zip(sizes, pairwise(edges), strict=True):
        own, twins, time = (_hash(paths[start:stop], each[start:stop]) for each in (plain, marked, changed))
        found.append(f"{size}-{own}" + f"~{twins}" * (twins != own))
        times.append(None if None in changed[start:stop] else time)
    texts, numbers = pa.array(found, pa.string()), pa.array(times, pa.int64())
    return {"size": pa.array(sizes, pa.int64()), "source_version": texts, "changed": numbers}


def _hash(paths: Sequence[bytes], values: Sequence[Any]) -> int:
    content = repr(sorted(zip(paths, map(str, values), strict=True))).encode()
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) >> 1


def _agreed(
    name: str,
    values: pa.Array,
    edges: np.ndarray,
    rankings: Sequence[Sequence[Any]],
    ids: pa.ChunkedArray,
    found: _Grouped,
) -> pa.Array:
    """Take one value for each case, and count those whose files differ. Blanks and keys do not count."""
    if values.null_count == len(values):
        return values[: len(ids)]
    codes = codes_of(pa.array(map(str, values)) if pa.types.is_nested(values.type) else values)
    codes = np.where(values.is_valid(), codes, -1)
    chosen = np.minimum.reduceat(np.where(codes < 0, len(codes), np.arange(len(codes))), edges[:-1])
    is_other = (codes >= 0) & (codes != np.append(codes, -1)[np.repeat(chosen, np.diff(edges))])
    for case in (
        () if name.startswith("key_") else np.flatnonzero(np.logical_or.reduceat(is_other, edges[:-1]))
    ):
        rows = range(edges[case], edges[case + 1]) if name.startswith("label") else ()
        best = (
            highest({values[row].as_py(): row for row in rows if codes[row] >= 0}, rankings) if rows else None
        )
        chosen[case] = len(codes) if best is None else best
        found.mixed[name, best is not None] += 1
        found.examples.setdefault((name, best is not None), ids[case].as_py())
    return values.take(pa.array(chosen, mask=chosen == len(codes)))
