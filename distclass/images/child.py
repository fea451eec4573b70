"""The process in which files are decoded and measured, so that a crash or a hang costs one file.

`python -m distclass.images.child` reads an Order with its networks, then Requests, from stdin and answers on stdout.
"""

import math
import os
import pickle
import resource
import select
import signal
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from distclass.errors import DistclassError, InputError
from distclass.images.children import Answer, ImageView, Measured, Order, Refusal, Request, receive, send
from distclass.images.decode import ImageError, decode
from distclass.images.extractors import Extractor, is_ours, restore
from distclass.images.extractors.network import NetworkExtractor
from distclass.images.failures import coded
from distclass.images.picture import Shape, pixels_bytes
from distclass.images.settings import is_stretched
from distclass.messages import unheard

_IDLE_SECONDS = 120  # a client that was killed cannot tell the workers that its job is over
_ORPHAN_POLL_SECONDS = 0.5
_PATIENT = "PatientID"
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
        self.tags, self.stretch = (
            [_PATIENT, *filter(None, [order.tag])],
            is_stretched(order.views[0].description),
        )
        self.others = {place for place, each in enumerate(self.extractors) if not is_ours(each)}

    def admit(self, request: Request, wanted: Sequence[int], shape: Shape, decoding: int) -> None:
        used = [self.extractors[place] for place in wanted] + list(self.finders.values())
        needs = decoding + pixels_bytes(shape) + max(each._working_bytes(shape) for each in used)
        if not all(map(is_ours, used)):
            needs += 4 * math.prod(shape) * min(2, len(wanted))
        if request.purpose == "thumbnails":
            needs += _MASK_BYTES * shape[0] * shape[1]
        if needs > request.allowance:
            raise _Unplanned(needs)

    def measure(self, place: int, held: Any, is_last: bool, thumbnails: bool) -> Measured:
        extractor, view = self.extractors[place], self.order.views[place]
        try:
            # Another package's extractor may write into its pixels.
            pixels = held if is_ours(extractor) or is_last else held.copy()
            with unheard() as journal:
                value = (
                    self._thumbnail(extractor, pixels)
                    if thumbnails
                    else self._features(place, pixels).tobytes()
                )
            return Measured(value, warning=" ".join(journal.warnings) or None)
        except Exception as error:
            return Measured(error=_reason(error, f"The {view.name} extractor"))

    def _features(self, place: int, pixels: Any) -> np.ndarray:
        extractor = self.extractors[place]
        if isinstance(extractor, NetworkExtractor) and place in self.finders:
            region = self.order.views[place].description["region"]["name"]
            pixels = self.finders[place]._region(region, pixels, extractor.network.side)
        return extractor.measure(pixels)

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
                _serve(views, request, answers)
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


def _serve(views: _Views, request: Request, answers: IO[bytes]) -> None:
    request.contents.reverse()
    while request.contents:
        started = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, views.order.timeout)
        answer = _answer(views, request)
        signal.setitimer(signal.ITIMER_REAL, 0)
        send(answers, answer.as_message(time.perf_counter() - started))


def _answer(views: _Views, request: Request) -> Answer:
    """Takes the last file off the request, so that its bytes can be freed before it is measured."""
    order, wanted = views.order, request.contents[-1][1]
    try:
        admit = partial(views.admit, request, wanted)
        picture = decode(
            request.contents.pop()[0], order.max_pixels, views.tags, admit, views.stretch, order.intent
        )
        values, ends = picture.tags, picture.ends if request.purpose == "trial" else None
        pixels = picture.held if views.others.isdisjoint(wanted) else picture.pixels
        del picture
    except _Unplanned as unplanned:
        return Answer(needs=unplanned.args[0])
    except Exception as error:
        return Answer(error=_reason(error, "The decoder"))
    thumbnails = request.purpose == "thumbnails"
    found = {place: views.measure(place, pixels, place == wanted[-1], thumbnails) for place in wanted}
    return Answer(found, tag=values.get(order.tag or ""), patient=values.get(_PATIENT), ends=ends)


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
