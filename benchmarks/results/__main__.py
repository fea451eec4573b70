"""Measure the figures of docs/results.md, and write that page.

    python -m benchmarks.results [SECTION ...] [--kept-only]

The sections are speed, pictures, tables, honesty, scale and budget. Two slow ones run only if they are named:
autogluon (see `benchmarks.tables`), and wide, which is CatBoost on the two widest tables. A single measurement, such
as speed/knn, can be named too. BENCHMARK_DATA names the folder of the real data.

Each finished measurement is a JSON file under --keep, and is not taken again until that file is deleted. Its folder is
named after the machine and the package's source, so the page never mixes either. A peer's score on a table depends on
the machine alone. The exit status is 1 if a measurement fails, a race's answers differ, or the page is too long.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jinja2
import psutil

from benchmarks import tables
from benchmarks.races.race import CORES
from benchmarks.results.sections import ON_REQUEST, SECTIONS, SEEDS, Measurement

ROOT = Path(__file__).resolve().parents[2]
MOST_WORDS = 1300


def processor(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    return found[1] if found else ""


def machine() -> str:
    vectors = " (AVX-512)" * ("avx512f" in processor("flags"))
    return (
        f"{CORES} cores of an {processor('model name') or platform.machine()}{vectors} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, under Python {platform.python_version()}"
    )


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def source_digest() -> str:
    files = sorted(path for path in (ROOT / "distclass").rglob("*") if "__pycache__" not in path.parts)
    return digest([(str(path.relative_to(ROOT)), path.read_bytes()) for path in files if path.is_file()])


def commit() -> str:
    """Name the last commit that changed the package."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments, "--", "distclass"], cwd=ROOT, text=True).strip()

    return git("log", "-1", "--format=%h") + " with uncommitted changes" * bool(git("status", "--porcelain"))


class Kept:
    """The finished measurements of this machine, and of the package as it is now."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve() / f"machine-{digest([platform.node(), machine(), processor('flags')])}"
        self.source = source_digest()

    def file(self, what: Measurement) -> Path:
        return self.folder / (f"source-{self.source}" if what.is_ours else "peers") / f"{what.name}.json"

    def take(self, what: Measurement) -> bool:
        """Measure and keep one, and tell whether that went well."""
        draft, started = self.file(what).with_suffix(".draft"), time.perf_counter()
        draft.parent.mkdir(parents=True, exist_ok=True)
        command = "benchmarks.results.measure", draft, what.function, json.dumps(what.arguments)
        failed = subprocess.run([sys.executable, "-m", *command], cwd=ROOT).returncode
        if what.is_ours and source_digest() != self.source:
            raise SystemExit(f"The package changed while {what.name} was measured. Start again.")
        if not failed:
            draft.replace(self.file(what))
        print(
            f"{what.name}: {'FAILED' if failed else 'kept'}, {time.perf_counter() - started:.0f} s",
            flush=True,
        )
        return not failed

    def read(self, *sections: str) -> list[dict[str, Any]]:
        return [
            what._asdict() | json.loads(self.file(what).read_text())
            for section in sections
            for what in SECTIONS[section]
            if self.file(what).exists()
        ]


def page(kept: Kept) -> str:
    found = {section: kept.read(section) for section in SECTIONS}
    scores: dict[str, dict[str, tables.Score]] = {}
    for each in kept.read("tables", "wide", "autogluon"):
        contestant, table = each["arguments"]
        scores.setdefault(contestant, {})[table] = each["figures"]
    own = scores.pop("distclass", {})
    against = {
        peer: tables.compared([own[table] for table in both], [theirs[table] for table in both])
        for peer, theirs in scores.items()
        if (both := [table for table in own if table in theirs])
    }
    templates = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {
        "median": statistics.median,
        "percent": lambda share: f"{100 * share:.1f}",
        "short": lambda number: f"{float(f'{number:.2g}'):,g}" if number < 100 else f"{number:,.0f}",
        "count": "{:,}".format,
    }
    return templates.from_string(Path(__file__).with_name("page.md.jinja").read_text()).render(
        found,
        commit=commit(),
        machine=machine(),
        versions={
            name: number
            for own in found.values()
            for each in own
            for name, number in each["versions"].items()
        },
        own=own,
        peers=scores,
        against=against,
        seeds=SEEDS,
        minutes=tables.AUTOGLUON_SECONDS // 60,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="SECTION")
    parser.add_argument("--kept-only", action="store_true", help="measure nothing, and say what is left")
    parser.add_argument("--keep", type=Path, default=ROOT / ".measurements", metavar="FOLDER")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "results.md", metavar="FILE")
    given = parser.parse_args()
    choices = SECTIONS | {what.name: [what] for section in SECTIONS.values() for what in section}
    if unknown := set(given.names) - set(choices):
        parser.error(f"there is no section {unknown.pop()!r}; the sections are {', '.join(SECTIONS)}")
    kept, well = Kept(given.keep), True
    names = given.names or [name for name in SECTIONS if name not in ON_REQUEST]
    left = {name: [what for what in choices[name] if not kept.file(what).exists()] for name in names}
    print(f"Measurements are kept in {kept.folder}, under source-{kept.source} and peers.")
    for name, own in left.items():
        minutes = sum(what.seconds for what in own) / 60
        print(
            f"{name}: {len(own)} of {len(choices[name])} to measure, in about {minutes:.0f} min", flush=True
        )
    if "avx512f" in processor(
        "flags"
    ):  # FAISS's OpenBLAS does not know every such processor, and would be slow
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")
    for own in () if given.kept_only else left.values():
        with ThreadPoolExecutor(CORES if all(what.is_serial for what in own) else 1) as threads:
            well &= all(list(threads.map(kept.take, own)))
        given.page.write_text(page(kept))
    given.page.write_text(text := page(kept))
    print(f"{given.page} has {len(text.split()):,} words, and may have {MOST_WORDS:,}.")
    agree = all(row["same"] for race in kept.read("speed") for row in race["figures"])
    sys.exit(not (well and agree and len(text.split()) <= MOST_WORDS))


if __name__ == "__main__":
    main()
