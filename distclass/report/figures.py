"""Draw an evaluation's estimates and counts. A figure is None where the cases cannot give it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distclass.report import wording
from distclass.report.page import ACCENT, INK, MUTED, Picture, as_picture, drawing, figure_text
from distclass.report.wording import METRICS, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES_DRAWN, _MOST_SUBGROUPS_DRAWN = 40, 60


def comparison(result: Result, metric: str) -> Picture:
    others = {**result["members"], "majority": result["baseline"]}
    names, title = ["fused", *others], METRICS[metric].title
    with drawing(9.5, 1.0 + 0.3 * len(names)) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        for place, entry in enumerate([result["fused"], *others.values()]):
            _estimate(left, place, entry, metric, MUTED if place else ACCENT)
        for place, entry in enumerate(result["members"].values(), 1):
            _estimate(right, place, entry["fused_minus"], metric, MUTED)
        _name_rows(left, names)
        left.set_xlabel(f"{title}, %")
        right.set_xlabel("Fused minus the member, points")
        right.axvline(0, color=INK, linewidth=0.8)
        _rule(left)
        _rule(right)
        return as_picture(figure, f"{title} of the fusion and of each member, with 95% intervals")


def forest(result: Result) -> Picture | None:
    """Draw the leading metrics of each subgroup, beside a line at those of all cases."""
    rows = wording.subgroups(result)
    if len(rows) > _MOST_SUBGROUPS_DRAWN:
        return None
    whole = wording.leading(result, rows[0][2])
    names = [
        f"{figure_text(column, 16)}: {figure_text(level)}" if column else level for column, level, _ in rows
    ]
    with drawing(9.5, 1.0 + 0.28 * len(rows)) as figure:
        panels = figure.subplots(1, len(whole), sharey=True)
        for axes, (metric, overall) in zip(panels, whole.items(), strict=True):
            for place, (_, _, entry) in enumerate(rows):
                _estimate(
                    axes, place, wording.leading(result, entry)[metric], metric, MUTED if place else ACCENT
                )
            if overall[metric] is not None:
                axes.axvline(_scale(metric) * overall[metric], color=ACCENT, linewidth=0.8, linestyle=":")
            axes.set_xlabel(wording.title(result, metric) + ", %" * METRICS[metric].is_rate)
            _rule(axes)
        labels = [f"{name} ({entry['rows']:,})" for name, (_, _, entry) in zip(names, rows, strict=True)]
        _name_rows(panels[0], labels)
        return as_picture(figure, "Forest plot of the subgroups, with 95% intervals")


def importance(parts: list[tuple[str, str, Result]]) -> Picture:
    with drawing(7, 0.9 + 0.26 * len(parts)) as figure:
        axes = figure.subplots()
        for place, (kind, _, entry) in enumerate(parts):
            _estimate(axes, place, entry, "log_loss", ACCENT if kind == "views" else MUTED)
        _name_rows(axes, [figure_text(name, 40) for _, name, _ in parts])
        axes.set_xlabel("Rise of the log loss when shuffled, nats")
        axes.axvline(0, color=INK, linewidth=0.8)
        _rule(axes)
        return as_picture(figure, "Permutation importance, with 95% intervals")


def confusion(counts: list[list[float]], names: list[str]) -> Picture | None:
    if len(names) > _MOST_CLASSES_DRAWN:
        return None
    matrix, labels = np.array(counts), class_labels(names)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-9)
    side, widest = min(8.5, max(2.4, 0.62 * len(names))), 0.075 * max(map(len, labels))
    upright = widest < side / len(names)
    with drawing(side + widest + 0.6, side + 0.6 + (0.1 if upright else 0.75 * widest)) as figure:
        axes = figure.subplots()
        shade(axes, shares, 0, 1)
        for row, column in np.argwhere((matrix > 0) | (len(names) <= 10)):
            share = f"\n{shares[row, column]:.0%}" if len(names) <= 10 else ""
            size = 9 if len(names) <= 14 else 7 if len(names) <= 28 else 5.5
            write_cell(axes, row, column, count_text(matrix[row, column]) + share, shares[row, column], size)
        slant: Any = {} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(names)), labels, **slant)
        axes.set_yticks(range(len(names)), labels)
        axes.set(xlabel="Predicted class", ylabel="True class")
        return as_picture(figure, "Confusion matrix of the fused classifier")


def shade(axes: "Axes", values: np.ndarray, low: float, high: float) -> None:
    """A heat map whose cell (row, column) is centred on those coordinates, with the first row on top."""
    rows, columns = (np.arange(size + 1) - 0.5 for size in values.shape)
    axes.pcolormesh(
        columns, rows, values, cmap="Blues", vmin=low, vmax=high, edgecolors="white", linewidth=0.5
    )
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def write_cell(axes: "Axes", row: int, column: int, text: str, depth: float, size: float = 9) -> None:
    """`depth` is how dark the cell is, from 0 to 1."""
    axes.text(column, row, text, ha="center", va="center", size=size, color="white" if depth > 0.6 else INK)


def count_text(count: float) -> str:
    """A mean over repeats need not be whole."""
    return f"{count:,.0f}" if count == round(count) or count >= 100 else f"{count:.1f}"


def class_labels(names: list[str]) -> list[str]:
    """Short forms, numbered if that is the only way to tell them apart."""
    labels = [figure_text(name) for name in names]
    return (
        labels if len(set(labels)) == len(labels) else [f"{at}: {text}" for at, text in enumerate(labels, 1)]
    )


def _estimate(axes: "Axes", place: int, entry: Result, metric: str, colour: str) -> None:
    if entry.get(metric) is None:
        return
    if interval := entry["intervals"][metric]:
        axes.plot([_scale(metric) * end for end in interval], [place, place], color=colour, linewidth=1.6)
    axes.plot(_scale(metric) * entry[metric], place, "o", color=colour)


def _scale(metric: str) -> int:
    return 100 if METRICS[metric].is_rate else 1


def _name_rows(axes: "Axes", names: list[str]) -> None:
    """The first is on top."""
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


def _rule(axes: "Axes") -> None:
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)
