"""The process in which files are decoded and measured, so that a crash or a hang costs one file.

`python -m distclass.images.child` reads an Order, then Requests, from stdin and answers on stdout.
"""

import os
import resource
import select
import signal
import threading
import time
from typing import IO

from distclass.errors import DistclassError
from distclass.images.children import Answer, Order, Refusal, Request, receive, send
from distclass.images.decode import ImageError, decode
from distclass.images.extractors import Extractor, restore

_IDLE_SECONDS = 120  # a client that was killed cannot tell the workers that its job is over
_ORPHAN_POLL_SECONDS = 0.5


def main() -> None:
    requests, answers = _private_streams()
    _bind_lifetime()
    try:
        if (order := receive(requests)) is not None:
            extractor = restore(order.extractor)
            send(answers, Answer())
            while select.select([requests], [], [], _IDLE_SECONDS)[0] and (request := receive(requests)):
                _serve(extractor, request, answers)
    except DistclassError as error:
        send(answers, Refusal(str(error)))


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


def _serve(extractor: Extractor, request: Request, answers: IO[bytes]) -> None:
    request.contents.reverse()
    while request.contents:
        started = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, request.order.timeout)
        answer = _answer(extractor, request.order, request.contents, request.thumbnails)
        signal.setitimer(signal.ITIMER_REAL, 0)
        send(answers, answer._replace(seconds=time.perf_counter() - started))


def _answer(extractor: Extractor, order: Order, contents: list[bytes], as_thumbnail: bool) -> Answer:
    """Takes the last file off `contents`, so that its bytes are freed before it is measured."""
    tag = None
    try:
        picture = decode(contents.pop(), order.max_pixels, [order.tag] if order.tag else [])
        tag = picture.tags.get(order.tag or "")
        if as_thumbnail:
            from distclass.images.preview import thumbnail

            return Answer(thumbnail(picture.pixels, extractor.mask(picture.pixels)))
        return Answer(extractor.measure(picture.pixels).tobytes(), tag=tag)
    except ImageError as error:
        reason = str(error)
    except MemoryError:
        reason = "There is not enough memory for this image."
    except DistclassError:
        raise
    except Exception as error:  # an extractor that trips over one odd picture should not end the job
        detail = " ".join(str(error).split())[:200].rstrip(".")
        reason = f"The {extractor.name} extractor failed: {type(error).__name__}: {detail}."
    return Answer(
        error=reason.encode(errors="backslashreplace").decode() or "The image is unusable.", tag=tag
    )


if __name__ == "__main__":
    main()
