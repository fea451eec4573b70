"""The tasks that run on workers: read files, and have a child process measure them."""

import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dask.system import cpu_count
from distributed import Worker, get_worker
from distributed.system import MEMORY_LIMIT

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.images.children import Answer, Opened, Order, Purpose, Request
from distclass.images.failures import coded
from distclass.images.picture import Intent
from distclass.images.pool import LEAST_ALLOWANCE, PROCESS_BYTES, Room, borrowed_decoder, dismiss_decoders
from distclass.images.settings import Images
from distclass.inputs.archives.archive import Archive
from distclass.inputs.fetching import UnreadableFileError, of_file, read_file, side_by_side
from distclass.messages import warn
from distclass.store.arrays import in_batches
from distclass.store.location import Location
from distclass.store.urls import unsigned

_TRIP_FILES = 256
_TRIP_BYTES = 4 * 2**20
_BYTES_A_PIXEL = 8  # four channels of 16 bits, uncompressed
_HEADER_BYTES = 16 * 2**20
_MOST_VOXELS = 10**9  # in the measured slices of a volume, by default
_OPENING_BYTES = 2**13  # of each file that is `Opened`. Most slices' headers are shorter
_SLIVER = 0.1  # 12-bit values in a file of 16 bits span 0.06
_tokens: WeakKeyDictionary[Workspace, str] = WeakKeyDictionary()


class File(NamedTuple):
    row: int
    path: bytes
    size: int
    views: Sequence[int]  # to measure, by their place
    content: bytes | None = None  # of a shard's member, which has been read already
    parts: Sequence[dict[str, Any]] | None = None  # the `path` and `size` of each file of a series


Answers = dict[int, Answer]  # by row of the archive


@dataclass(frozen=True)
class Measurer:
    """What every task of an archive needs."""

    job: str
    root: Location
    order: Order

    @classmethod
    def of(cls, workspace: Workspace, archive: Archive, images: Images) -> "Measurer":
        from distclass.images.decode import DEFAULT_MAX_PIXELS

        schema = archive.schema
        is_raw = schema.for_processing
        intent = None if is_raw is None else Intent(is_raw, archive.views[0].kind_decided_by)
        order = Order(
            archive.views,
            images.max_pixels or DEFAULT_MAX_PIXELS,
            images.timeout,
            schema.group_tag,
            schema.networks,
            intent,
            max_voxels=images.max_pixels or _MOST_VOXELS,
            slices=schema.slices,
            window=tuple(schema.window),
            nifti=schema.nifti,
        )
        if order.networks and order.folder:
            require_room(workspace, "An image with its networks", sum(order.networks.values()))
        return cls(_token(workspace), archive.root, order)

    def measure(self, files: Sequence[File], purpose: Purpose = "features") -> Answers:
        """Answer for every file. Call it on a task's own thread, which knows its worker's memory."""
        room, answers, alone, together = self.room(), Answers(), [], []
        for file in files:
            if not file.views:
                answers[file.row] = Answer()
            elif self._parts(file):
                alone.append([file])
            elif error := self.too_large(file.size, room):
                answers[file.row] = Answer(error=error)
            else:
                together.append(file)
        for trip in (*alone, *in_batches(together, lambda file: file.size, _TRIP_BYTES, _TRIP_FILES)):
            answers |= self._measure(trip, room, 0, purpose)
            for file in trip:
                while needs := answers[file.row].needs:
                    answers |= self._measure([file], room, needs, purpose)
        return answers

    def _measure(self, trip: list[File], room: Room, needs: int, purpose: Purpose) -> Answers:
        """Try files with at least `needs` bytes to decode each. None is held while it waits for that room."""
        parts = self._parts(trip[0])
        held = _OPENING_BYTES * len(parts) + _TRIP_BYTES if parts else sum(max(0, file.size) for file in trip)
        copies = 2 * held  # in both the worker and its decoder
        if (needs or parts) and copies + needs > room.most:
            return {trip[0].row: Answer(error=coded("memory", room.refusal(copies + needs)))}
        reserved = max(room.usual, copies + needs)

        def fetch(number: int, start: int, stop: int) -> bytes:
            stop = min(stop, parts[number]["size"])
            return of_file(self.root, parts[number]["path"], lambda own: own.read_range(start, stop))

        try:
            with borrowed_decoder(self.job, self.order, room, reserved) as decoder:
                started, decoder.fetch = time.perf_counter(), fetch
                each = partial(side_by_side, self.root) if trip[0].content is None else map
                read = list(each(self._content, trip))
                seconds = (time.perf_counter() - started) / len(trip)
                contents = [
                    (own, file.views)
                    for own, file in zip(read, trip, strict=True)
                    if not isinstance(own, Answer)
                ]
                made = iter(decoder.answers(Request(contents, reserved - copies, purpose)))
        except UnreadableFileError as error:  # from `fetch`
            return {trip[0].row: Answer(error=coded("unreadable", error))}
        found = (own if isinstance(own, Answer) else next(made) for own in read)
        return {
            file.row: own._replace(seconds=own.seconds + seconds)
            for file, own in zip(trip, found, strict=True)
        }

    def _parts(self, file: File) -> Sequence[dict[str, Any]]:
        """List the files that the decoder reads in ranges: those of a series, or one that may be a large volume."""
        is_large = bool(self.order.slices) and file.content is None and file.size > _TRIP_BYTES
        return file.parts or [{"path": file.path, "size": file.size}] * is_large

    def room(self) -> Room:
        return replace(_room(), process=PROCESS_BYTES + sum(self.order.networks.values()))

    def too_large(self, size: int, room: Room) -> str | None:
        """Refuse a file by its size. A whole-slide scan of many gigabytes would exhaust the worker that read it."""
        if size > _BYTES_A_PIXEL * self.order.max_pixels + _HEADER_BYTES:
            limit = f"the limit of {self.order.max_pixels:,} pixels. Raise images.max_pixels to read it."
            return coded("limit", f"The file has {size:,} bytes, too many for {limit}")
        return coded("memory", room.refusal(2 * size)) if 2 * size > room.most else None

    def _content(self, file: File) -> bytes | Opened | Answer:
        """Read a file, or the start of each of its parts. A failure is its answer."""

        def opening(part: dict[str, Any]) -> tuple[bytes, int, str]:
            name = unsigned(part["path"].decode(errors="backslashreplace"))
            return read_file(self.root, part["path"], _OPENING_BYTES), part["size"], name

        try:
            if parts := self._parts(file):
                return Opened(list(side_by_side(self.root, opening, parts)), bool(file.parts))
            return read_file(self.root, file.path) if file.content is None else file.content
        except UnreadableFileError as error:
            return Answer(error=coded("unreadable", error))


def require_room(workspace: Workspace, what: str, needed: int) -> None:
    """Refuse a network that no worker has the memory to run. The advice leaves room for a picture too."""
    answers = workspace.runner.on_each_worker(_room).values()
    room = max(
        (each for each in answers if isinstance(each, Room)), key=lambda each: each.limit, default=None
    )
    if room and needed > room.most:
        raise InputError(
            f"{room.refusal(needed + LEAST_ALLOWANCE, what)} A smaller size or network needs less."
        )


def warn_of_refusals(refusals: Counter[str]) -> None:
    """Say that sound images were left out. By this warning a job knows to repeat a step on other workers."""
    if refusals:
        largest = max(refusals, key=lambda text: (len(text), text))  # they differ first in the size needed
        warn(f"Images that are too large for the workers: {refusals.total():,}. Of the largest: {largest}")


def warn_of_slivers(answers: Mapping[str, Answer]) -> None:
    """Say if pictures, given by their paths, are too flat for the extractors. A blank one has no cure."""
    ends = {path: answer.ends for path, answer in answers.items() if answer.ends}
    if flat := [path for path, (low, high) in ends.items() if 0 < high - low < _SLIVER]:
        low, high = ends[flat[0]]
        warn(
            f"{len(flat)} of the {len(ends)} images that were sampled use only a sliver of their range, so their "
            f"features will be poor: {flat[0]!r} spans {low:.2f} to {high:.2f} of 0 to 1. "
            "--set images.stretch=true stretches each image."
        )


def _room(dask_worker: Worker | None = None) -> Room:
    """Find the memory and threads of this worker. Without a worker or a limit, they are the machine's."""
    try:
        worker = dask_worker or get_worker()
    except ValueError:
        return Room(MEMORY_LIMIT, cpu_count())
    return Room(worker.memory_manager.memory_limit or MEMORY_LIMIT, worker.state.nthreads)


def _token(workspace: Workspace) -> str:
    """Name the job's child processes on the workers, and have them stopped when it ends."""
    if workspace not in _tokens:
        runner, token = workspace.runner, uuid.uuid4().hex
        _tokens[workspace] = token

        @workspace.callback
        def dismiss() -> None:
            with suppress(Exception):  # with the cluster lost, they end by themselves
                runner.on_each_worker(dismiss_decoders, token)

    return _tokens[workspace]
