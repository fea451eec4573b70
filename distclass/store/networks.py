"""The networks that a store or a model holds: ONNX files that are named after their SHA-256."""

import hashlib
from dataclasses import replace

from distclass.errors import InputError
from distclass.store.location import Location
from distclass.store.schema import Schema, described_views

FOLDER = "networks"
FILES = rf"{FOLDER}/[0-9a-f]{{64}}\.onnx"


def write_network(folder: Location, digest: str, content: bytes) -> None:
    _file(folder, digest).write_bytes(content)


def read_network(folder: Location, digest: str) -> bytes:
    file = _file(folder, digest)
    try:
        if hashlib.sha256(content := file.read_bytes()).hexdigest() == digest:
            return content
    except FileNotFoundError:
        pass
    raise InputError(f"The network {file!r} is missing or damaged. Restore it, or ingest and train again.")


def read_networks(schema: Schema) -> dict[str, bytes]:
    return {digest: read_network(folder, digest) for folder, digest in _held(schema)}


def verify_networks(schema: Schema) -> None:
    for folder, digest in _held(schema):
        read_network(folder, digest)


def copy_networks(schema: Schema, output: Location) -> Schema:
    """Put a schema's networks into a store or a model, and return the schema that finds them there."""
    verify_networks(schema)
    for folder, digest in _held(schema):
        (output / FOLDER).make_dir()
        _file(folder, digest).link_to(_file(output / FOLDER, digest))
    return replace(schema, networks=schema.networks and output / FOLDER)


def _held(schema: Schema) -> set[tuple[Location, str]]:
    networks = [each["network"] for each in described_views(schema.extractor).values() if "network" in each]
    return {(schema.networks, each["digest"]) for each in networks} if schema.networks else set()


def _file(folder: Location, digest: str) -> Location:
    return folder / f"{int(digest, 16):064x}.onnx"  # a number, so that an edited record cannot name a path
