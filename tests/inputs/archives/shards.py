"""The same pictures as loose files, tars, zips and Parquet."""

import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from tests.nightly.nights import CLASSES, png

KINDS = ["tar", "tar.gz", "tar.zst", "zip", "parquet"]


def pictures(shard, each=3):
    return {
        f"{label}/{shard}-{number}.png": png(level, 10 * shard + number)
        for label, level in CLASSES.items()
        for number in range(each)
    }


def packed(kind, members):
    content = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, member in members.items():
                archive.writestr(name, member)
    elif kind == "parquet":
        cells = [{"bytes": member, "path": name} for name, member in members.items()]
        labels = [name.partition("/")[0] for name in members]
        pq.write_table(pa.table({"image": cells, "label": labels}), content, row_group_size=2)
    elif kind == "tar.zst":
        return pa.compress(packed("tar", members), "zstd", asbytes=True)
    else:
        with tarfile.open(fileobj=content, mode="w:" + kind[4:], format=tarfile.GNU_FORMAT) as tar:
            for name, member in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(member)
                tar.addfile(info, io.BytesIO(member))
    return content.getvalue()


def write_shard(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(packed(path.name.partition(".")[2], members))
    return path


def by_member(frame):
    """Key predictions or a store's rows by the last two names of their ids."""
    members = frame["id"].str.extract(r"([^/]+/[^/]+)$")[0]
    return frame.drop(columns=["id", "source_version"], errors="ignore").set_index(members).sort_index()
