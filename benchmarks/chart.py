"""Draws docs/performance.png from the table of docs/performance.md, so that the two cannot differ.

python -m benchmarks.chart
"""

from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
MET, MISSED = "#2166ac", "#d6604d"


class Bar(NamedTuple):
    name: str
    ratio: float
    target: float


def bars(page: str) -> list[Bar]:
    table = next(paragraph for paragraph in page.split("\n\n") if paragraph.startswith("| work |"))
    header, _, *lines = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    found, work = [], ""
    for row in (dict(zip(header, line, strict=True)) for line in lines):
        work = row["work"].partition(":")[0] or work
        if not row["target"].endswith("×"):
            continue
        ratio, target = (float(row[column].removesuffix("×")) for column in ("ratio", "target"))
        found.append(Bar(f"{work} / {shorten(row['peer'], 32)}".replace("`", ""), ratio, target))
    return found


def main() -> None:
    names, ratios, targets = zip(*bars(PAGE.read_text()), strict=True)
    figure = Figure(figsize=(10, 0.8 + 0.25 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = [MET if ratio >= target else MISSED for ratio, target in zip(ratios, targets, strict=True)]
    axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.plot(targets, names, "k|", markersize=13, markeredgewidth=2)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel("times as fast as the peer (tick: the target; red: missed)")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
