"""A score as one figure for a paper. Shapes and greys carry all of its meaning, so that it prints without colour."""

import io
import textwrap

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from rlvrambench.render.document import shorten
from rlvrambench.scoring.sample import Sample
from rlvrambench.scoring.score import Score
from rlvrambench.scoring.summary import Summary
from rlvrambench.states import ABOVE, FAILURE, MIB_PER_GIB, SHORT_LABELS, WITHIN, Bools, Floats
from rlvrambench.suite.queries import thresholds
from rlvrambench.text import plural, printable

# In inches: a square panel, and the room around it. Matplotlib's own layouts cut off a legend under a square.
_SIDE, _LEFT, _RIGHT, _ABOVE, _BELOW = 2.5, 0.75, 0.2, 0.9, 1.1
_TITLE_LETTERS = 36  # that fit over one panel
_UNSAFE = "#c24a00"
# These go on top of Matplotlib's defaults, since a user's own, such as text.usetex, could break the figure.
_STYLE = {"font.size": 9, "axes.titlesize": 9, "legend.fontsize": 7.5, "text.parse_math": False}
# Without a date or random ids, the same score gives the same bytes. Publishers refuse Type 3 fonts.
_SAVING = {"svg.hashsalt": "rlvrambench", "pdf.fonttype": 42}
_METADATA: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


def draw(score: Score) -> Figure:
    """The figure, with a panel for each kind of answer that the entry gave and the suite can judge."""
    sample, summary = score.whole()
    has_peaks = bool(summary.peak_queries) or summary.failure_worst_under_mib is not None
    can_trade = sample.probabilities is not None and {WITHIN, FAILURE} <= set(sample.observed.tolist())
    count = 1 + has_peaks + can_trade
    with matplotlib.style.context(_STYLE, after_reset=True):
        figure = Figure(figsize=((_LEFT + _SIDE + _RIGHT) * count, _ABOVE + _SIDE + _BELOW))
        panels = (_add_panel(figure, place) for place in range(count))
        _confusion(next(panels), sample, summary)
        if has_peaks:
            limits = [thresholds(each.suite.configurations)[0][each.suite.target[each.rows]] for each in score.subsets]
            _peaks(next(panels), sample, np.concatenate(limits), summary)
        if can_trade:
            _trade_off(next(panels), sample, summary)
        figure.suptitle(_title(score, summary, _TITLE_LETTERS * count))
    return figure


def _add_panel(figure: Figure, place: int) -> Axes:
    width, height = figure.get_size_inches()
    left = place * (_LEFT + _SIDE + _RIGHT) + _LEFT
    return figure.add_axes((left / width, _BELOW / height, _SIDE / width, _SIDE / height))


def _title(score: Score, summary: Summary, width: int) -> str:
    title = f"{shorten(score.entry_name, 64)} on {score.scope.title}" if score.entry_name else score.scope.title
    size = f"{plural(summary.queries, 'query', 'queries')}, {plural(summary.settings, 'setting')}"
    weights = " weighed alike" if score.scope.is_overall else ""
    return "\n".join([*textwrap.wrap(printable(title), width), size + weights])


def figure_bytes(figure: Figure, kind: str) -> bytes:
    """The figure as a 'png', 'pdf' or 'svg' file."""
    file = io.BytesIO()
    with matplotlib.style.context(_STYLE | _SAVING, after_reset=True):
        figure.savefig(file, format=kind, dpi=200, metadata=_METADATA[kind])
    return file.getvalue()


def _confusion(axes: Axes, sample: Sample, summary: Summary) -> None:
    counts = sample.confusion
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Greys", vmin=0, vmax=1.3)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.7 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=11)
    axes.add_patch(Rectangle((WITHIN - 0.48, FAILURE - 0.48), 0.96, 0.96, fill=False, edgecolor=_UNSAFE, linewidth=2))
    axes.set_xticks(range(3), SHORT_LABELS.values())
    axes.set_yticks(range(3), SHORT_LABELS.values())
    interval = " ({:.2f}-{:.2f})".format(*summary.intervals["macro_f1"]) if summary.intervals else ""
    axes.set(
        xlabel="predicted\n(queries; framed: failures approved)",
        ylabel="observed",
        title=f"Macro-F1 {summary.macro_f1:.3f}{interval}",
    )


def _peaks(axes: Axes, sample: Sample, limits: Floats, summary: Summary) -> None:
    """Predicted against measured. A failed run has no peak, so it stands at its capacity and points beyond it."""
    failed = sample.observed == FAILURE
    measured = np.where(failed, sample.capacity, sample.measured_peak) / MIB_PER_GIB
    predicted = np.asarray(sample.predicted_peak) / MIB_PER_GIB
    approved = sample.predicted == WITHIN

    def mark(chosen: Bools, label: str, marker: str, face: str, edge: str, size: int = 16) -> None:
        points = np.unique(np.column_stack([measured, predicted])[chosen & ~np.isnan(measured)], axis=0)
        if len(points):
            x, y = points.T
            axes.scatter(
                x, y, size, marker=marker, facecolors=face, edgecolors=edge, linewidths=0.6, label=label, zorder=3
            )

    mark(sample.observed == WITHIN, "within", "o", "none", "0.3")
    mark(sample.observed == ABOVE, "above", "s", "0.65", "0.15")
    mark(failed & ~approved, "failed: at least this", ">", "white", "black", 26)
    mark(failed & approved, "failed, and approved", ">", _UNSAFE, "black", 40)

    bounds = np.column_stack([limits, sample.capacity]) / MIB_PER_GIB
    devices = np.unique(bounds[~np.isnan(sample.capacity)], axis=0)
    for number, (limit, capacity) in enumerate(devices[:8]):
        axes.axvspan(limit, capacity, color="0.88", linewidth=0, label="" if number else "margin")
        axes.axhspan(limit, capacity, color="0.88", linewidth=0)
    middle = float(np.nanmedian(measured))
    axes.axline((middle, middle), slope=1, color="0.2", linewidth=0.7, linestyle="--", label="exact")
    error = "" if summary.peak_mae_mib is None else f" {summary.peak_mae_mib:,.0f} MiB"
    axes.set(xlabel="measured peak (GiB)", ylabel="predicted peak (GiB)", title=f"Peak error{error}")
    _legend_below(axes)


def _trade_off(axes: Axes, sample: Sample, summary: Summary) -> None:
    """Approve runs from the most to the least trusted. Runs of equal trust are approved together."""
    confidence = np.asarray(sample.probabilities)[:, WITHIN]
    _, step = np.unique(-confidence, return_inverse=True)
    failures, usable = (
        np.concatenate([[0], np.bincount(step, sample.observed == label).cumsum()]) for label in (FAILURE, WITHIN)
    )
    axes.step(failures, usable, where="post", color="black", linewidth=1.2, label="by falling p_within_margin")
    approved = sample.confusion[:, WITHIN]
    axes.scatter(
        approved[FAILURE],
        approved[WITHIN],
        s=45,
        marker="D",
        facecolors="white",
        edgecolors="black",
        zorder=3,
        label="its labels",
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(
        xlabel=f"failures approved, of {failures[-1]:,.0f}",
        ylabel=f"usable runs approved, of {usable[-1]:,.0f}",
        title=f"Brier score {summary.brier:.3f}",
    )
    _legend_below(axes)


def _legend_below(axes: Axes) -> None:
    """Under the panel, where it hides no mark."""
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, -0.17),
        ncols=2,
        frameon=False,
        columnspacing=0.8,
        handletextpad=0.3,
    )
