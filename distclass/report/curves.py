"""Draw an evaluation's curves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distclass.evaluation.curves import Curve
from distclass.report import wording
from distclass.report.figures import class_labels
from distclass.report.page import ACCENT, INK, MUTED, RULE, Picture, as_picture, drawing, figure_text
from distclass.report.wording import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's, which the colour-blind can tell apart.
_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#0072b2", "#999933")
_WEAKEST_NAMED, _MOST_GREY_CURVES = 4, 60
_SQUARE: Any = {"xlim": (-0.01, 1.01), "ylim": (-0.01, 1.01)}


def roc(result: Result, curves: dict[str, Curve], band: Curve) -> Picture:
    """One class against the rest. The legend quotes the result, so that it cannot differ from the tables."""
    views = {name: view["alone"] for name, view in result.get("views", {}).items()}
    entries, metric = {"fused": result["fused"]} | (views or result["members"]), wording.auc_metric(result)
    with drawing(4.8, 4.8) as figure:
        axes, lines, texts = _roc_axes(figure.subplots()), [], []
        _fill(axes, band)
        for colour, (name, curve) in zip((INK, *_COLOURS), curves.items(), strict=False):
            style: Any = {"linewidth": 2, "zorder": 3} if name == "fused" else {"linewidth": 0.8}
            lines += axes.plot(curve.x, curve.y, color=colour, **style)
            texts.append(f"{figure_text(name)} ({wording.value(metric, entries[name][metric])})")
        for text, marker, points in _operating_points(result):
            lines += axes.plot(
                *points, marker, color=INK, markerfacecolor="white", markersize=7, zorder=4, clip_on=False
            )
            texts.append(text)
        axes.legend(lines, texts, loc="lower right", title="AUC")
        return as_picture(figure, "ROC curves of the fusion, with its 95% band, and of each member or view")


def _operating_points(result: Result) -> list[tuple[str, str, tuple[list[float], list[float]]]]:
    fused, rule, points = result["fused"], result.get("decision", {}), []
    if result["positive"] is not None:
        points.append(("the likeliest class", "o", ([1 - fused["specificity"]], [fused["sensitivity"]])))
    if wording.has_threshold(result) and (rule["of"] == "groups") == ("per_group" in result):
        ends = [1 - rule["specificity"], 1 - rule["ruled_out"]], [rule["ruled_in"], rule["sensitivity"]]
        points.append(("the rule's threshold" + "s" * wording.has_band(result), "D", ends))
    return points


def roc_of_classes(curves: dict[int, Curve], names: list[str], bands: dict[int, Curve]) -> Picture:
    """Each class against the rest. Of many classes, only the hardest get a colour."""
    areas = {at: float(np.trapezoid(curve.y, curve.x)) for at, curve in curves.items()}
    labels, by_area = class_labels(names), sorted(areas, key=areas.__getitem__)
    named = list(curves) if len(curves) <= len(_COLOURS) else by_area[:_WEAKEST_NAMED]
    with drawing(4.8, 4.8) as figure:
        axes, lines = _roc_axes(figure.subplots()), []
        for at in by_area[len(named) : _MOST_GREY_CURVES]:
            axes.plot(curves[at].x, curves[at].y, color="#b4bcc7", linewidth=0.7)
        for at, colour in zip(named, _COLOURS, strict=False):
            lines += axes.plot(curves[at].x, curves[at].y, color=colour)
            if at in bands:
                _fill(axes, bands[at], colour)
        texts = [f"{labels[at]} ({areas[at]:.3f})" for at in named]
        axes.legend(
            lines, texts, loc="lower right", title="AUC" if len(named) == len(curves) else "Lowest AUC"
        )
        return as_picture(figure, "ROC curve of each class against the rest")


def precision_recall(curves: dict[str, Curve], share: float | None) -> Picture:
    """`share` is that of the one class that is drawn: the precision of a guess."""
    with drawing(4.8, 4.8) as figure:
        axes = figure.subplots()
        colours = _COLOURS if share is None else (INK,)
        lines = [
            axes.plot(curve.x, curve.y, color=hue)[0]
            for curve, hue in zip(curves.values(), colours, strict=False)
        ]
        if share is None:
            axes.legend(lines, class_labels(list(curves))[: len(lines)], loc="lower left")
        else:
            axes.axhline(share, color=MUTED, linestyle=":", linewidth=1)
        axes.set(xlabel="Recall (sensitivity)", ylabel="Precision", **_SQUARE)
        return as_picture(figure, "Precision against recall")


def calibration(curve: Curve, stated: np.ndarray, is_of_a_class: bool) -> Picture:
    """Draw the calibration of one class's posterior, or else of the confidence in the label."""
    with drawing(4.8, 4.8) as figure:
        axes, spread = figure.subplots(2, 1, sharex=True, height_ratios=(5, 1))
        axes.plot([0, 1], [0, 1], color=MUTED, linestyle=":", linewidth=1)
        _fill(axes, curve)
        axes.plot(curve.x, curve.y, "o-", color=ACCENT, markersize=5, clip_on=False)
        axes.set(ylabel="Share that was of the class" if is_of_a_class else "Share that was right", **_SQUARE)
        spread.hist(np.minimum(stated, 1), bins=20, range=(0, 1), color=MUTED, rwidth=0.9)
        spread.set(xlabel="Posterior of the class" if is_of_a_class else "Confidence", ylabel="Answers")
        return as_picture(figure, "Calibration of the fused posteriors, with its 95% band")


def decision_curve(found: Result) -> Picture:
    prevalence, points = found["prevalence"], found["decision_curve"]
    risks, own, of_all = (
        100 * np.array([each[key] for each in points]) for key in ("threshold", "net_benefit", "treat_all")
    )
    last = risks[np.maximum(own, of_all) > prevalence].max(
        initial=risks[0]
    )  # a hundredth of all that could be gained
    with drawing(4.8, 4.8) as figure:
        axes = figure.subplots()
        axes.plot(risks, own, color=INK, linewidth=2, label="act on the model's risk")
        axes.plot(risks, of_all, color=_COLOURS[0], label="act on everyone")
        axes.axhline(0, color=MUTED, linewidth=1, label="act on no one")
        axes.set(xlabel="Risk from which to act, %", xlim=(0, min(100, 1.15 * last)))
        axes.set(
            ylabel="Net benefit, in true positives for 100 cases", ylim=(-15 * prevalence, 115 * prevalence)
        )
        axes.legend(loc="upper right")
        return as_picture(figure, "Decision curve")


def _fill(axes: "Axes", curve: Curve, colour: str = ACCENT) -> None:
    assert curve.band is not None
    axes.fill_between(curve.x, *curve.band.T, color=colour, alpha=0.16, linewidth=0)
    if len(curve.x) == 1:
        axes.vlines(curve.x, *curve.band.T, color=colour, alpha=0.3, linewidth=4)


def _roc_axes(axes: "Axes") -> "Axes":
    axes.plot([0, 1], [0, 1], color=RULE, linewidth=1)
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity", **_SQUARE)
    return axes
