"""Draw the figures of an evaluation. Each is an <img>, or None where the cases cannot give it."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from sklearn.metrics import auc, roc_curve

from distclass.report.page import ACCENT, INK, MUTED, RULE, drawing, figure_text, inline_image
from distclass.report.wording import METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Answers = tuple[np.ndarray, np.ndarray]  # the truth, and the posteriors
# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#0072b2", "#000000")
_MOST_CLASSES_DRAWN, _WEAKEST_NAMED, _MOST_GREY_CURVES = 40, 4, 60
_CURVE_POINTS = 400
_BINS, _CASES_A_BIN = 10, 15
Entry = dict[str, Any]  # {params, cv_accuracy}
_ACROSS = ("C", "k", "rounds")  # the keys that read best from left to right
_MOST_ROWS, _MOST_COLUMNS = 24, 14
_SHADED_RANGE = 0.1  # below the best score. Hopeless settings would otherwise wash out all that matters


def comparison(result: dict[str, Any], metric: str) -> Markup:
    others = {**result["members"], "majority": result["baseline"]}
    names, title = ["fused", *others], METRICS[metric].title
    with drawing(9.5, 1.0 + 0.3 * len(names)) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        for place, entry in enumerate([result["fused"], *others.values()]):
            _estimate(left, place, entry, metric, MUTED if place else ACCENT)
        for place, entry in enumerate(result["members"].values(), 1):
            _estimate(right, place, entry["fused_minus"], metric, MUTED)
        left.set_yticks(range(len(names)), names)
        left.set(xlabel=f"{title}, %", ylim=(len(names) - 0.5, -0.5))
        right.set_xlabel("Fused minus the member, points")
        right.axvline(0, color=INK, linewidth=0.8)
        for axes in (left, right):
            axes.grid(axis="x")
            axes.tick_params(axis="y", length=0)
        return inline_image(figure, f"{title} of the fusion and of each member, with 95% intervals")


def confusion(counts: list[list[float]], names: list[str]) -> Markup | None:
    if len(names) > _MOST_CLASSES_DRAWN:
        return None
    matrix, labels = np.array(counts), _class_labels(names)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-9)
    side, widest = min(8.5, max(2.4, 0.62 * len(names))), 0.075 * max(map(len, labels))
    upright = widest < side / len(names)
    with drawing(side + widest + 0.6, side + 0.6 + (0.1 if upright else 0.75 * widest)) as figure:
        axes = figure.subplots()
        _shade(axes, shares, 0, 1)
        for row, column in np.argwhere((matrix > 0) | (len(names) <= 10)):
            share = f"\n{shares[row, column]:.0%}" if len(names) <= 10 else ""
            size = 9 if len(names) <= 14 else 7 if len(names) <= 28 else 5.5
            _write_cell(axes, row, column, count_text(matrix[row, column]) + share, shares[row, column], size)
        slant: Any = {} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(names)), labels, **slant)
        axes.set_yticks(range(len(names)), labels)
        axes.set(xlabel="Predicted class", ylabel="True class")
        return inline_image(figure, "Confusion matrix of the fused classifier")


def roc(classifiers: dict[str, Answers], focus: int) -> Markup | None:
    """One class against the rest, for the fusion and each member."""
    if len(np.unique(classifiers["fused"][0] == focus)) < 2:
        return None
    with drawing(4.8, 4.8) as figure:
        axes = _roc_axes(figure.subplots())
        for colour, (name, (truth, posteriors)) in zip((INK, *_COLOURS), classifiers.items(), strict=False):
            x, y, area = _curve(truth == focus, posteriors[:, focus])
            style: Any = {"linewidth": 2, "zorder": 3} if name == "fused" else {"linewidth": 1}
            axes.plot(x, y, color=colour, label=f"{name} ({area:.3f})", **style)
        axes.legend(loc="lower right", title="AUC")
        return inline_image(figure, "ROC curves of the fusion and of each member")


def roc_of_classes(truth: np.ndarray, posteriors: np.ndarray, names: list[str]) -> Markup | None:
    """Each class against the rest. Of many classes, only the hardest get a colour."""
    present = [at for at in range(posteriors.shape[1]) if 0 < (truth == at).sum() < len(truth)]
    if not present:
        return None
    curves, labels = {at: _curve(truth == at, posteriors[:, at]) for at in present}, _class_labels(names)
    by_area = sorted(present, key=lambda at: curves[at][2])
    named = present if len(present) <= len(_COLOURS) else by_area[:_WEAKEST_NAMED]
    with drawing(4.8, 4.8) as figure:
        axes = _roc_axes(figure.subplots())
        for at in by_area[len(named) : _MOST_GREY_CURVES]:
            axes.plot(*curves[at][:2], color="#b4bcc7", linewidth=0.7)
        lines = [axes.plot(*curves[at][:2], color=hue)[0] for at, hue in zip(named, _COLOURS, strict=False)]
        texts = [f"{labels[at]} ({curves[at][2]:.3f})" for at in named]
        axes.legend(lines, texts, loc="lower right", title="AUC" if named is present else "Lowest AUC")
        return inline_image(figure, "ROC curve of each class against the rest")


def calibration(truth: np.ndarray, posteriors: np.ndarray, labels: np.ndarray, focus: int | None) -> Markup:
    """Draw the calibration of one class's posterior, or else of the confidence in the decided `labels`."""
    if focus is None:
        stated, came_true = posteriors[np.arange(len(labels)), labels], labels == truth
    else:
        stated, came_true = posteriors[:, focus], truth == focus
    with drawing(4.8, 4.8) as figure:
        curve, spread = figure.subplots(2, 1, sharex=True, height_ratios=(5, 1))
        curve.plot([0, 1], [0, 1], color=MUTED, linestyle=":", linewidth=1)
        curve.plot(*reliability(stated, came_true), "o-", color=ACCENT, markersize=5, clip_on=False)
        curve.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
        curve.set_ylabel("Share that was right" if focus is None else "Share that was of the class")
        spread.hist(np.minimum(stated, 1), bins=20, range=(0, 1), color=MUTED, rwidth=0.9)
        spread.set(xlabel="Confidence" if focus is None else "Posterior of the class", ylabel="Answers")
        return inline_image(figure, "Calibration of the fused posteriors")


def reliability(stated: np.ndarray, came_true: np.ndarray) -> tuple[list[float], list[float]]:
    """The mean of both in each tenth of the scale. A tenth with too few cases to show anything joins the next."""
    tenths = np.minimum((stated * _BINS).astype(int), _BINS - 1)
    sizes, bin_of_tenth, current, held = np.bincount(tenths, minlength=_BINS), np.zeros(_BINS, int), 0, 0
    for tenth, size in enumerate(sizes):
        if held >= _CASES_A_BIN and sizes[tenth:].sum() >= _CASES_A_BIN:
            current, held = current + 1, 0
        bin_of_tenth[tenth], held = current, held + size
    bins = [bin_of_tenth[tenths] == each for each in range(current + 1)]
    return [float(stated[rows].mean()) for rows in bins], [float(came_true[rows].mean()) for rows in bins]


def _shade(axes: "Axes", values: np.ndarray, low: float, high: float) -> None:
    """A heat map whose cell (row, column) is centred on those coordinates, with the first row on top."""
    rows, columns = (np.arange(size + 1) - 0.5 for size in values.shape)
    axes.pcolormesh(
        columns, rows, values, cmap="Blues", vmin=low, vmax=high, edgecolors="white", linewidth=0.5
    )
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _write_cell(axes: "Axes", row: int, column: int, text: str, depth: float, size: float = 9) -> None:
    """`depth` is how dark the cell is, from 0 to 1."""
    axes.text(column, row, text, ha="center", va="center", size=size, color="white" if depth > 0.6 else INK)


def count_text(count: float) -> str:
    """A mean over repeats need not be whole."""
    return f"{count:,.0f}" if count == round(count) or count >= 100 else f"{count:.1f}"


def _class_labels(names: list[str]) -> list[str]:
    """Short forms, numbered if that is the only way to tell them apart."""
    labels = [figure_text(name) for name in names]
    return (
        labels if len(set(labels)) == len(labels) else [f"{at}: {text}" for at, text in enumerate(labels, 1)]
    )


def _estimate(axes: "Axes", place: int, entry: dict[str, Any], metric: str, colour: str) -> None:
    if interval := entry["intervals"][metric]:
        axes.plot([100 * end for end in interval], [place, place], color=colour, linewidth=1.6)
    axes.plot(100 * entry[metric], place, "o", color=colour)


def _roc_axes(axes: "Axes") -> "Axes":
    axes.plot([0, 1], [0, 1], color=RULE, linewidth=1)
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), xlabel="1 − specificity", ylabel="Sensitivity")
    return axes


def _curve(hits: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Thinned evenly along its length, so that the page does not grow with the data. The area is exact."""
    x, y, _ = roc_curve(hits, scores)
    kept = np.unique(np.searchsorted(x + y, np.linspace(0, 2, _CURVE_POINTS)))
    kept = np.union1d(kept, np.maximum(kept - 1, 0))
    return x[kept], y[kept], float(auc(x, y))


def settings_text(params: dict[str, Any]) -> str:
    return ", ".join(f"{key} {_value_text(value)}" for key, value in params.items())


def grid_figures(members: dict[str, dict[str, Any]]) -> list[Markup]:
    """One for each member that had a choice; for the SVM one for each kernel, as their keys differ."""
    found = []
    for name, member in members.items():
        scores = [entry["cv_accuracy"] for entry in member["grid"] if entry["cv_accuracy"] is not None]
        panels = defaultdict(list)
        for entry in member["grid"] if scores and len(member["grid"]) > 1 else ():
            kernel = entry["params"].get("kernel")
            panels[f"{name}, {kernel} kernel" if kernel else name].append(entry)
        for title, entries in panels.items():
            found.append(_heat_map(title, entries, min(scores), max(scores)))
    return found


def _heat_map(title: str, entries: list[Entry], worst: float, best: float) -> Markup:
    from matplotlib.patches import Rectangle

    across, columns, rows, scores = _laid_out(entries)
    low = min(max(worst, best - _SHADED_RANGE), best - 0.01)
    width = 0.3 + 0.07 * max(map(len, rows)) + 0.58 * len(columns)
    with drawing(max(2.4, width), 0.85 + 0.28 * len(rows)) as figure:
        axes = figure.subplots()
        _shade(axes, scores, low, best)
        for row, column in np.ndindex(scores.shape):
            score = scores[row, column]
            text = "–" if np.isnan(score) else f"{100 * score:.1f}"
            _write_cell(axes, row, column, text, (score - low) / (best - low))
            if score == best:
                outline: Any = {"fill": False, "edgecolor": "#e69f00", "linewidth": 2, "clip_on": False}
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **outline))
        axes.set_xticks(range(len(columns)), list(map(_value_text, columns)), size=8)
        axes.set_yticks(range(len(rows)), rows, size=8)
        axes.set_xlabel(across)
        axes.set_title(title, loc="left", weight="bold", color=INK)
        return inline_image(figure, f"Heat map of the tuning scores of {title}")


def _laid_out(entries: list[Entry]) -> tuple[str, list[Any], list[str], np.ndarray]:
    """The key that runs across, its values, the other settings of each row, and the scores."""
    tried = [entry["params"] for entry in entries]
    keys = [key for key in tried[0] if key != "kernel"]
    varied = [key for key in keys if len({str(params.get(key)) for params in tried}) > 1] or keys[:1]
    across = next((key for key in _ACROSS if key in varied), varied[0])
    places = [
        (settings_text({key: params.get(key) for key in varied if key != across}), params.get(across))
        for params in tried
    ]
    rows = list(dict.fromkeys(row for row, _ in places))
    columns = list(dict.fromkeys(column for _, column in places))
    if all(isinstance(value, int | float) for value in columns):
        columns.sort()
    scores = np.full((len(rows), len(columns)), np.nan)
    for (row, column), entry in zip(places, entries, strict=True):
        scores[rows.index(row), columns.index(column)] = entry["cv_accuracy"]
    best_row, best_column = np.unravel_index(np.nan_to_num(scores).argmax(), scores.shape)
    down, along = (
        _around(int(best_row), len(rows), _MOST_ROWS),
        _around(int(best_column), len(columns), _MOST_COLUMNS),
    )
    return across, columns[along], rows[down], scores[down, along]


def _around(centre: int, size: int, most: int) -> slice:
    start = max(0, min(centre - most // 2, size - most))
    return slice(start, start + most)


def _value_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 1000 else str(value).removesuffix(".0")
