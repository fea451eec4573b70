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
_KEPT_BYTES = 32 * 2**20  # a larger file is not held while it waits for room, but read again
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
        room = self.room()
        answers = {file.row: Answer() for file in files if not file.views}
        answers |= {
            file.row: self._measure_in_parts(file, room, purpose)
            for file in files
            if file.views
            and (file.parts or (self.order.slices and file.content is None and file.size > _TRIP_BYTES))
        }
        errors = ((file.row, self.too_large(file.size, room)) for file in files)
        answers = {row: Answer(error=error) for row, error in errors if error} | answers
        left = [file for file in files if file.row not in answers]
        for trip in in_batches(left, lambda file: file.size, _TRIP_BYTES, _TRIP_FILES):
            read: dict[int, bytes | Answer] = {}
            answers |= self._measure(trip, read, room, 0, purpose)
            for file in trip:
                while needs := answers[file.row].needs:
                    answers |= self._measure([file], read, room, needs, purpose)
        return answers

    def _measure(
        self, trip: list[File], read: dict[int, bytes | Answer], room: Room, needs: int, purpose: Purpose
    ) -> Answers:
        """Try files with at least `needs` bytes to decode each. `read` keeps their contents for another try."""
        copies = 2 * sum(max(0, file.size) for file in trip)  # both the worker and its decoder hold them
        if needs and copies + needs > room.most:
            return {file.row: Answer(error=coded("memory", room.refusal(copies + needs))) for file in trip}
        reserved = max(room.usual, copies + needs)
        with borrowed_decoder(self.job, self.order, room, reserved) as decoder:
            started, unread = time.perf_counter(), [file for file in trip if file.row not in read]
            each = partial(side_by_side, self.root) if trip[0].content is None else map
            read |= zip((file.row for file in unread), each(self._content, unread), strict=True)
            seconds = (time.perf_counter() - started) / len(trip)
            found = {
                file.row: read.pop(file.row) if file.size > _KEPT_BYTES else read[file.row] for file in trip
            }
            contents: dict[int, Any] = {
                file.row: (content, file.views)
                for file in trip
                if isinstance(content := found[file.row], bytes)
            }
            made = decoder.answers(Request(list(contents.values()), reserved - copies, purpose))
        return {row: failure for row, failure in found.items() if isinstance(failure, Answer)} | {
            row: answer._replace(seconds=answer.seconds + seconds)
            for row, answer in zip(contents, made, strict=True)
        }

    def _measure_in_parts(self, file: File, room: Room, purpose: Purpose) -> Answer:
        """Measure a series, or a file that may be a large volume. The decoder asks for the bytes that it reads."""
        parts = file.parts or [{"path": file.path, "size": file.size}]

        def fetch(number: int, start: int, stop: int) -> bytes:
            stop = min(stop, parts[number]["size"])
            return of_file(self.root, parts[number]["path"], lambda own: own.read_range(start, stop))

        started, answer = time.perf_counter(), Answer(needs=1)
        try:
            firsts = side_by_side(
                self.root, lambda part: read_file(self.root, part["path"], _OPENING_BYTES), parts
            )
            opened = Opened(
                [
                    (first, part["size"], _name(part["path"]))
                    for first, part in zip(firsts, parts, strict=True)
                ],
                bool(file.parts),
            )
            copies, reading = 2 * (_OPENING_BYTES * len(parts) + _TRIP_BYTES), time.perf_counter() - started
            while answer.needs:
                if copies + answer.needs > room.most:
                    return Answer(error=coded("memory", room.refusal(copies + answer.needs)))
                reserved = max(room.usual, copies + answer.needs)
                with borrowed_decoder(self.job, self.order, room, reserved) as decoder:
                    decoder.fetch = fetch
                    [answer] = decoder.answers(Request([(opened, file.views)], reserved - copies, purpose))
        except UnreadableFileError as error:
            return Answer(error=coded("unreadable", error))
        return answer._replace(seconds=answer.seconds + reading)

    def room(self) -> Room:
        return replace(_room(), process=PROCESS_BYTES + sum(self.order.networks.values()))

    def too_large(self, size: int, room: Room) -> str | None:
        """Refuse a file by its size. A whole-slide scan of many gigabytes would exhaust the worker that read it."""
        if size > _BYTES_A_PIXEL * self.order.max_pixels + _HEADER_BYTES:
            limit = f"the limit of {self.order.max_pixels:,} pixels. Raise images.max_pixels to read it."
            return coded("limit", f"The file has {size:,} bytes, too many for {limit}")
        return coded("memory", room.refusal(2 * size)) if 2 * size > room.most else None

    def _content(self, file: File) -> bytes | Answer:
        try:
            return read_file(self.root, file.path) if file.content is None else file.content
        except UnreadableFileError as error:
            return Answer(error=coded("unreadable", error))


def _name(path: bytes) -> str:
    return unsigned(path.decode(errors="backslashreplace"))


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
