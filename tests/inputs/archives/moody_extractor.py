"""An extractor of another package, which misbehaves on pictures of certain grey levels."""

import ctypes
import os
import signal
import time
from pathlib import Path

from threadpoolctl import threadpool_info

from distclass.images.extractors import Extractor, Settings

CRASH, HANG, RAISE, EXIT, DIE_ONCE, WRONG_SHAPE, SLOW = range(201, 208)


class MoodySettings(Settings):
    gain: float = 1.0


class Moody(Extractor):
    name = "moody"
    version = 1
    settings_type = MoodySettings
    feature_names = ("grey", "process", "blas_threads")

    def compute(self, pixels):
        grey, folder = round(float(pixels.mean()) * 255), Path(__file__).parent
        print("noise on stdout", flush=True)
        with open(folder / "calls", "a") as calls:
            calls.write(f"{grey} {os.getpid()}\n")
        if grey == CRASH:
            ctypes.string_at(0)
        if grey == HANG:
            ctypes.PyDLL(None).sleep(600)  # with the GIL held
        if grey == SLOW:
            time.sleep(600)
        if grey == RAISE:
            raise ZeroDivisionError("no tissue")
        if grey == EXIT:
            os._exit(3)
        if grey == DIE_ONCE and not (folder / "died").exists():
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if grey == WRONG_SHAPE:
            return [0]
        threads = max(pool["num_threads"] for pool in threadpool_info())
        return [grey * self.settings["gain"], os.getpid(), threads]
