"""Pictures of forests."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("Pictures need matplotlib: pip install matplotlib")
    raise

from daskforest.inspection.plots.animations import animate_boundary, animate_fit
from daskforest.inspection.plots.dependence import plot_partial_dependence
from daskforest.inspection.plots.fits import plot_boundary, plot_fit
from daskforest.inspection.plots.results import plot_error_curve, plot_importances, plot_tuning
from daskforest.inspection.plots.tree import plot_tree

__all__ = [
    "animate_boundary",
    "animate_fit",
    "plot_boundary",
    "plot_error_curve",
    "plot_fit",
    "plot_importances",
    "plot_partial_dependence",
    "plot_tree",
    "plot_tuning",
]
