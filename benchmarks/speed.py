"""distclass against its peers: the same cores, data and run, with the answers compared.

    python -m benchmarks.speed [RACE ...] [--ours-only] [--patience SECONDS]

Ours goes through the public API on a running local cluster. Inputs are in memory on both sides. A time is the median
of three, or one run if that took longer than --patience. The exit status is 1 if answers differ or a target is missed.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.races import RACES, Race, warm_up
from distclass.compute.clusters import local_client


def timed(work: Callable[[], Any], patience: float) -> tuple[float, int, Any]:
    seconds: list[float] = []
    while len(seconds) < 3 and (not seconds or seconds[0] < patience):
        time.sleep(0.3)  # the last contestant's threads may still be spinning
        started = time.perf_counter()
        answer = work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), len(seconds), answer


def run_race(name: str, race: Race, patience: float, ours_only: bool) -> bool:
    ours, runs, answer = timed(race.ours, patience)
    print(f"{name}: {race.title}\n  {'distclass':16}{ours:8.2f} s ({runs} runs)", flush=True)
    met = True
    for peer in () if ours_only else race.peers:
        theirs, runs, their_answer = timed(peer.work, patience)
        same, how = race.compare(answer, their_answer)
        fast = theirs / ours >= peer.target
        verdict = "ANSWERS DIFFER" if not same else "met" if fast else "MISSED"
        ratio = f"{theirs / ours:6.2f}x, target {peer.target:g}x"
        print(f"  {peer.name:16}{theirs:8.2f} s ({runs} runs) {ratio}: {verdict}; {how}", flush=True)
        met &= same and fast
    return met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"some of {', '.join(RACES)}; default: all")
    parser.add_argument("--ours-only", action="store_true")
    parser.add_argument("--patience", type=float, default=float("inf"))
    given = parser.parse_args()
    if unknown := set(given.races) - set(RACES):
        parser.error(f"there is no race {unknown.pop()!r}")
    with local_client() as client, client.as_current():
        warm_up()
        met = [
            run_race(name, RACES[name](), given.patience, given.ours_only) for name in given.races or RACES
        ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
