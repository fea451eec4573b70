"""distclass against its peers: the same cores, data and run, with the answers compared.

    python -m benchmarks.speed [RACE ...] [--ours-only] [--patience SECONDS]

Contestants take turns. A time is the median of five runs, of three if the first took over 3 s, or the first alone (†)
if that took longer than --patience.
The exit status is 1 if answers differ or a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.races import jobs, kernels, members, network, start_up, weka
from benchmarks.races.race import Peer, Race, Timed

RACES: dict[str, Callable[[Path], Iterator[Race]]] = {
    race.__name__.replace("_", "-"): race
    for module in (jobs, network, start_up, members, weka, kernels)
    for race in module.RACES
}


def in_turns(contestants: Sequence[Callable[[], Any]], patience: float) -> list[list[Timed]]:
    """A shared machine's speed drifts, and turns spread that over all."""
    runs: list[list[Timed]] = [[] for _ in contestants]
    for turn in range(5):
        for work, own in zip(contestants, runs, strict=True):
            if own and own[0].seconds > (patience if turn < 3 else min(3, patience)):
                continue
            time.sleep(0.3)  # the last contestant's threads may still be spinning
            started = time.perf_counter()
            answer = work()
            own.append(answer if isinstance(answer, Timed) else Timed(time.perf_counter() - started, answer))
    return runs


def median(runs: list[Timed]) -> float:
    return statistics.median(run.seconds for run in runs)


def shown(runs: list[Timed]) -> str:
    return f"{median(runs):#.3g}".rstrip(".") + " s" + " †" * (len(runs) == 1)


def judged(peer: Peer, ours: float, theirs: float) -> tuple[bool, str, str]:
    """Tell whether the target is met, and spell the ratio and the target."""
    if peer.allowance:
        return ours - theirs <= peer.allowance, f"{ours - theirs:.1f} s more", f"{peer.allowance:g} s more"
    target = f"{peer.target:.2g}×" if peer.target else ""
    return theirs / ours >= (peer.target or 0), f"{theirs / ours:#.3g}".rstrip(".") + "×", target


def run_race(race: Race, patience: float) -> list[dict[str, Any]]:
    """Print a row for each peer, and give its figures: the seconds of every run, and how the answers compare."""
    ours, *others = in_turns([race.ours, *(peer.work for peer in race.peers)], patience)
    head, rows = [race.title, shown(ours)], []
    if not race.peers:
        print("|", " | ".join(head), "|", flush=True)
    for peer, theirs in zip(race.peers, others, strict=True):
        same, how = race.compare(ours[-1].answer, theirs[-1].answer)
        fast, ratio, target = judged(peer, median(ours), median(theirs))
        verdicts = ratio if fast else f"**{ratio}**", target, how if same else f"**DIFFER**: {how}"
        print("|", " | ".join([*head, peer.name, shown(theirs), *verdicts]), "|", flush=True)
        head = ["", ""]
        rows.append(
            {
                "peer": peer.name,
                "ours": [run.seconds for run in ours],
                "theirs": [run.seconds for run in theirs],
                "answers": how,
                "same": bool(same),
                "met": bool(same and fast),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"some of {', '.join(RACES)}; default: all")
    parser.add_argument("--ours-only", action="store_true")
    parser.add_argument("--patience", type=float, default=20)
    given = parser.parse_args()
    if unknown := set(given.races) - set(RACES):
        parser.error(f"there is no race {unknown.pop()!r}")
    print("| work | distclass | peer | its time | ratio | target | answers |", "|---" * 7 + "|", sep="\n")
    met = True
    for name in given.races or RACES:
        with tempfile.TemporaryDirectory() as folder:
            for race in RACES[name](Path(folder)):
                rows = run_race(replace(race, peers=[]) if given.ours_only else race, given.patience)
                met &= all(row["met"] for row in rows)
    sys.exit(not met)


if __name__ == "__main__":
    main()
