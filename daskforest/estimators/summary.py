"""What a fitted model shows in a notebook."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import numpy as np
from dask.utils import format_bytes

from daskforest.storage.forest import leaf_counts, size_of
from daskforest.tables.targets import Target

MOST_LISTED = 5


class SummaryMixin:
    """Puts a short table in place of scikit-learn's diagram, once the model is fitted."""

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_  # type: ignore[misc]  # absent if the user asked for text
        return (lambda: _as_html(self)) if hasattr(self, "fitted_") else diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}


def output_names(target: Target) -> list[str]:
    """A name for each of a forest's value columns: its outputs, or their classes."""
    outputs = list(target.names or (f"y{output}" for output in range(target.n_outputs)))
    if target.n_outputs == 1:
        return list(
            map(str, target.classes[0] if target.classes else target.names or ["prediction"])
        )
    if not target.classes:
        return outputs
    by_output = zip(outputs, target.classes, strict=True)
    return [f"{output}: {label}" for output, labels in by_output for label in labels]


def _as_html(model: Any) -> str:
    left = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {left}>{name}</th><td {left}>{escape(text)}</td></tr>"
        for name, text in _facts(model).items()
    )
    return f"<div><code>{escape(repr(model))}</code><table>{rows}</table></div>"


def _facts(model: Any) -> dict[str, str]:
    """No importances: those that need no rows favour columns of many values, even of noise."""
    fitted, forest = model.fitted_, model.forest_
    leaves, size = np.mean(leaf_counts(forest)), format_bytes(size_of(forest))
    facts = {"Trees": f"{len(forest):,}, of {leaves:,.0f} leaves on average ({size})"}
    if fitted.sample_record is not None:
        facts["Rows"] = f"{fitted.sample_record.n_rows:,}"
    facts["Features"] = (
        f"{fitted.schema.n_features:,} ({len(fitted.schema.categories):,} categorical)"
    )
    if fitted.target.classes:
        facts["Classes"] = "; ".join(map(_some_of, fitted.target.classes))
    if fitted.oob_score is not None:
        scorer = f" ({model.oob_score})" if isinstance(model.oob_score, str) else ""
        facts["Out-of-bag score"] = f"{fitted.oob_score:.4f}{scorer}"
    facts["Plan"] = fitted.plan.kind
    return facts


def _some_of(labels: Sequence) -> str:
    more = f" and {len(labels) - MOST_LISTED:,} more" if len(labels) > MOST_LISTED else ""
    return ", ".join(map(str, labels[:MOST_LISTED])) + more
