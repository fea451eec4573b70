"""The process in which files are decoded and measured, so that a crash or a hang costs one file.

`python -m distclass.images.child` reads an Order with its networks, then Requests, from stdin and answers on stdout.
Its clock starts anew with each file, with each slice of a volume, and with each square that is covered.
"""

import io
import math
import os
import pickle
import resource
import select
import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from distclass.errors import DistclassError, InputError
from distclass.images.children import (
    SHOWN,
    Answer,
    Fetch,
    ImageView,
    Measured,
    Opened,
    Order,
    Purpose,
    Refusal,
    Request,
    receive,
    send,
)
from distclass.images.decode import ImageError, as_picture, decode, decoding, open_stack
from distclass.images.extractors import Extractor, is_ours, restore
from distclass.images.extractors.network import NetworkExtractor
from distclass.images.failures import coded
from distclass.images.occlusion import covered
from distclass.images.picture import Picture, Shape, pixels_bytes
from distclass.images.pooling import pooled_slices
from distclass.images.ranged import ranged
from distclass.images.settings import is_stretched
from distclass.images.volume import STRIP_PICTURES, Stack, slices_of
from distclass.messages import unheard

_IDLE_SECONDS = 120  # a client that was killed cannot tell the workers that its job is over
_ORPHAN_POLL_SECONDS = 0.5
_PATIENT = "PatientID"
_FETCHED_BYTES, _FETCHED_OF_A_SLICE = 2**21, 2**15  # at a time. Of most slices only the header is read
_MASK_BYTES = 4  # a pixel, with the copies that resizing a mask makes


class _Unplanned(MemoryError):
    """A file needs this many bytes, which is more than its request allows."""


class _Views:
    """The extractors of an order, ready to measure. Views of one network share it."""

    def __init__(self, order: Order, networks: dict[str, bytes]) -> None:
        self.order, self.extractors, self.finders = order, list[Extractor](), dict[int, Extractor]()
        made: dict[str, Extractor] = {}
        for place, view in enumerate(order.views):
            if (name := view.description["name"]) not in made:
                made[name] = restore(view.description, _unpickled(view))
                if isinstance(network := made[name], NetworkExtractor):
                    network.load(networks[network.network.digest])
            self.extractors.append(made[name])
            if "region" in view.description:
                self.finders[place] = restore(view.description["region"]["of"])
        networks.clear()
        self.tags = [_PATIENT, "ViewPosition", *filter(None, [order.tag])]
        self.stretch = is_stretched(order.views[0].description)
        self.others = {place for place, each in enumerate(self.extractors) if not is_ours(each)}

    def admit(
        self, request: Request, wanted: Sequence[int], shape: Shape, held: int, beside: int = 0
    ) -> None:
        used = [self.extractors[place] for place in wanted] + list(self.finders.values())
        needs = held + beside + pixels_bytes(shape) + max(each._working_bytes(shape) for each in used)
        if not all(map(is_ours, used)):
            needs += 4 * math.prod(shape) * min(2, len(wanted))
        if request.purpose == "thumbnails":
            needs += _MASK_BYTES * shape[0] * shape[1]
        if request.purpose == "squares":  # the whole as floats, a covered copy, and the next
            needs += 12 * math.prod(shape)
        if needs > request.allowance:
            raise _Unplanned(needs)

    def measure(
        self, pictures: list[Picture], wanted: Sequence[int], purpose: Purpose
    ) -> dict[int, Measured]:
        """Take a picture off a list, so that it can be freed once it is converted, and measure some views of it."""
        picture = pictures.pop()
        for extractor in filter(is_ours, (*self.extractors, *self.finders.values())):
            extractor._tags = picture.tags
        held = picture.held if self.others.isdisjoint(wanted) else picture.pixels
        del picture
        found, thumbnails = {}, purpose == "thumbnails"
        if purpose in ("slices", "squares"):
            from distclass.images.preview import as_jpeg

            found[SHOWN] = Measured(as_jpeg(held, len(self.order.window) > 2))
        return found | {
            place: self._measure(place, held, place == wanted[-1], thumbnails) for place in wanted
        }

    def squares(self, picture: Picture, wanted: Sequence[int]) -> list[dict[int, Measured]]:
        """Measure a picture, and then with each square covered."""
        found: list[dict[int, Measured]] = []
        for pixels in covered(picture.pixels):
            signal.setitimer(signal.ITIMER_REAL, self.order.timeout)
            found.append(
                self.measure([replace(picture, held=pixels)], wanted, "features" if found else "squares")
            )
        return found

    def _measure(self, place: int, held: Any, is_last: bool, thumbnails: bool) -> Measured:
        extractor, view = self.extractors[place], self.order.views[place]
        try:
            # Another package's extractor may write into its pixels.
            pixels = held if is_ours(extractor) or is_last else held.copy()
            with unheard() as journal:
                value = self._thumbnail(extractor, pixels) if thumbnails else self._features(place, pixels)
            return Measured(value, warning=" ".join(journal.warnings) or None)
        except Exception as error:
            return Measured(error=_reason(error, f"The {view.name} extractor"))

    def _features(self, place: int, pixels: Any) -> np.ndarray:
        extractor = self.extractors[place]
        if isinstance(extractor, NetworkExtractor) and place in self.finders:
            region = self.order.views[place].description["region"]["name"]
            pixels = self.finders[place]._region(region, pixels, extractor.network.side)
        return extractor.measure(pixels).copy()  # an extractor may fill one array again and again

    @staticmethod
    def _thumbnail(extractor: Extractor, pixels: Any) -> np.ndarray:
        from distclass.images.preview import thumbnail

        if extractor._warns:
            extractor.measure(pixels)
        return thumbnail(pixels, extractor.mask(pixels))


def main() -> None:
    requests, answers = _private_streams()
    _bind_lifetime()
    try:
        if (first := receive(requests)) is not None:
            views = _Views(*first)
            send(answers, Answer().as_message(0))
            while select.select([requests], [], [], _IDLE_SECONDS)[0] and (request := receive(requests)):
                _serve(views, request, requests, answers)
    except DistclassError as error:
        send(answers, Refusal(str(error)))


def _unpickled(view: ImageView) -> Any:
    try:
        return view.pickled and pickle.loads(view.pickled)
    except Exception as error:
        raise InputError(
            f"The {view.name} extractor cannot be loaded on a worker ({error}). Install what it imports on every node."
        ) from error


def _private_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Whatever a decoder prints would garble the answers, and may quote a patient's details."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    return streams


def _bind_lifetime() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the job to act on, and is no file's fault
    # Left to its default, the alarm ends the process even inside C code that holds the GIL.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_ORPHAN_POLL_SECONDS)
    os._exit(0)


def _serve(views: _Views, request: Request, requests: IO[bytes], answers: IO[bytes]) -> None:
    def fetch(file: int, start: int, stop: int) -> bytes:
        signal.setitimer(signal.ITIMER_REAL, 0)
        send(answers, Fetch(file, start, stop))
        content: bytes = receive(requests)
        signal.setitimer(signal.ITIMER_REAL, views.order.timeout)
        return content

    request.contents.reverse()
    while request.contents:
        started = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, views.order.timeout)
        try:
            answer = _answer(views, request, fetch)
        except _Unplanned as unplanned:
            answer = Answer(needs=unplanned.args[0])
        except Exception as error:
            answer = Answer(error=_reason(error, "The decoder"))
        signal.setitimer(signal.ITIMER_REAL, 0)
        send(answers, answer.as_message(time.perf_counter() - started))


def _answer(views: _Views, request: Request, fetch: Callable[[int, int, int], bytes]) -> Answer:
    """Takes the last file off the request, so that its bytes can be freed before it is measured."""
    (content, wanted), order = request.contents.pop(), views.order
    admit, thumbnails = partial(views.admit, request, wanted), request.purpose == "thumbnails"
    if thumbnails:  # people read CT in grey
        order = replace(order, window=order.window[:2])
    is_ct = bool(order.window) and {"ct": True, "other": False}.get(order.nifti or "")
    given, stack, ends = (order.max_pixels, views.tags, admit, order.intent, is_ct), None, None
    if isinstance(content, Opened):
        step = _FETCHED_OF_A_SLICE if content.is_series else _FETCHED_BYTES
        files = [
            partial(ranged, first, partial(int, size), partial(fetch, number), step, name)
            for number, (first, size, name) in enumerate(content.files)
        ]
        format, stack = open_stack(files, content.is_series, *given)
        if stack is None:
            admit((1, 1), 2 * (size := content.files[0][1]))
            content, admit = fetch(0, 0, size), partial(admit, beside=size)
    elif order.slices:
        format, stack = open_stack([partial(io.BytesIO, content)], False, *given)
    if stack:
        tags = stack.tags
        slices = _measure_slices(views, order, format, stack, wanted, admit, request.purpose)
    else:
        assert isinstance(content, bytes)
        pictures = [
            decode(content, order.max_pixels, views.tags, admit, views.stretch, order.intent, order.window)
        ]
        del content
        tags, ends = pictures[0].tags, pictures[0].ends if request.purpose == "trial" else None
        if request.purpose == "squares":
            return Answer(slices=views.squares(pictures[0], wanted))
        slices = [views.measure(pictures, wanted, request.purpose)]
    if SHOWN in slices[0]:
        return Answer(slices=slices, depth=stack.shape[stack.axes()[0][0]] if stack else 1)
    found = slices[0]
    if order.slices:
        said = stack.warning if stack else None
        found = {place: pooled_slices([each[place] for each in slices], said, thumbnails) for place in wanted}
    for place, each in () if thumbnails else found.items():
        found[place] = each if each.error else Measured(each.value.tobytes(), None, each.warning)
    return Answer(found, tag=tags.get(order.tag or ""), patient=tags.get(_PATIENT), ends=ends)


def _measure_slices(
    views: _Views,
    order: Order,
    format: str,
    stack: Stack,
    wanted: Sequence[int],
    admit: Any,
    purpose: Purpose,
) -> list[dict[int, Measured]]:
    measured = dict[int, dict[int, Measured]]()
    most = min(order.slices or 1, STRIP_PICTURES) if purpose == "thumbnails" else order.slices or 1
    slices = slices_of(stack, most, order.window, (order.max_pixels, order.max_voxels), admit)
    while True:
        with decoding(format):
            place, found = next(slices, (0, None))
            if found is None:
                return [measured[place] for place in sorted(measured)]
            picture = replace(as_picture(found, views.stretch), tags=stack.tags)
        signal.setitimer(signal.ITIMER_REAL, order.timeout)
        measured[place] = views.measure([picture], wanted, purpose)


def _reason(error: Exception, culprit: str) -> str:
    if isinstance(error, ImageError):
        reason = coded("image", str(error) or "The image is unusable.")
    elif isinstance(error, MemoryError):
        reason = coded("crash", "There is not enough memory for this image.")
    elif isinstance(error, DistclassError):
        raise error
    else:  # to trip over one odd picture should not end the job
        said = " ".join(str(error).split())[:200].rstrip(".")
        reason = coded("extractor", f"{culprit} failed: {type(error).__name__}: {said}.")
    return reason.encode(errors="backslashreplace").decode()


if __name__ == "__main__":
    main()
