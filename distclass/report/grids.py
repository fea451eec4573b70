"""Draw the scores of each member's settings as heat maps."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from distclass.report.figures import shade, write_cell
from distclass.report.page import INK, Picture, as_picture, drawing

Entry = dict[str, Any]  # {params, cv_accuracy}
_ACROSS = ("C", "k", "rounds")  # the keys that read best from left to right
_MOST_ROWS, _MOST_COLUMNS = 24, 14
_SHADED_RANGE = 0.1  # below the best score. Hopeless settings would otherwise wash out all that matters
_UNTRIED = -np.inf


class HeatMap(NamedTuple):
    picture: Picture
    has_unconverged: bool
    has_untried: bool


def settings_text(params: dict[str, Any]) -> str:
    return ", ".join(f"{key} {_value_text(value)}" for key, value in params.items())


def grid_figures(members: dict[str, dict[str, Any]]) -> list[HeatMap]:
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


def _heat_map(title: str, entries: list[Entry], worst: float, best: float) -> HeatMap:
    from matplotlib.patches import Rectangle

    across, columns, rows, scores = _laid_out(entries)
    low = min(max(worst, best - _SHADED_RANGE), best - 0.01)
    width = 0.3 + 0.07 * max(map(len, rows)) + 0.58 * len(columns)
    with drawing(max(2.4, width), 0.85 + 0.28 * len(rows)) as figure:
        axes = figure.subplots()
        shade(axes, np.ma.masked_invalid(scores), low, best)
        for row, column in np.ndindex(scores.shape):
            score = scores[row, column]
            text = "–" if np.isnan(score) else "" if score == _UNTRIED else f"{100 * score:.1f}"
            write_cell(axes, row, column, text, (score - low) / (best - low))
            if score == best:
                outline: Any = {"fill": False, "edgecolor": "#e69f00", "linewidth": 2, "clip_on": False}
                axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **outline))
        axes.set_xticks(range(len(columns)), list(map(_value_text, columns)), size=8)
        axes.set_yticks(range(len(rows)), rows, size=8)
        axes.set_xlabel(across)
        axes.set_title(title, loc="left", weight="bold", color=INK)
        picture = as_picture(figure, f"Heat map of the tuning scores of {title}")
    return HeatMap(picture, bool(np.isnan(scores).any()), _UNTRIED in scores)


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
    scores = np.full((len(rows), len(columns)), _UNTRIED)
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
