"""What a race is, and what several of them need."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CORES = len(os.sched_getaffinity(0))
Verdict = tuple[bool, str]  # whether two answers agree, and how well


class Timed(NamedTuple):
    """What a contestant returns if only a part of its time counts."""

    seconds: float
    answer: Any


@dataclass(frozen=True)
class Peer:
    name: str
    work: Callable[[], Any]
    target: float | None = None  # its time over ours
    allowance: float = 0  # seconds that we may take beyond that


@dataclass(frozen=True)
class Race:
    title: str
    ours: Callable[[], Any]
    peers: list[Peer]
    compare: Callable[[Any, Any], Verdict] = lambda ours, theirs: (True, "")


def library(name: str) -> Any:
    """A peer is imported when its turn comes, so a race can be run without the others' packages."""
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute)


def real_data(name: str) -> Path:
    folder = os.environ.get("BENCHMARK_DATA", Path(__file__).resolve().parents[3] / "shared" / "data")
    if not (path := Path(folder, name)).exists():
        raise SystemExit(f"{path} is absent. Set BENCHMARK_DATA to a folder that holds {name}.")
    return path


def python(*arguments: Any, **environment: Any) -> str:
    """Run a new process, and give what it printed."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=variables, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def same_labels(ours: np.ndarray, theirs: np.ndarray) -> Verdict:
    share = float(np.mean(ours == theirs))
    return share >= 0.999, "the same labels" if share == 1 else f"{share:.3%} of the labels agree"
