"""Exact, fast, reproducible random forests on Dask."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use: workers and `daskforest --help` must not pay for scikit-learn or Numba.
_HOMES = {
    "ExtraTreesClassifier": "estimators",
    "ExtraTreesRegressor": "estimators",
    "RandomForestClassifier": "estimators",
    "RandomForestRegressor": "estimators",
    "diagnose": "inspection.diagnosis",
    "load": "io.model_file",
    "merge": "io.merging",
    "oob_importance": "inspection.importance",
    "save": "io.model_file",
    "shap_base_value": "inspection.shap",
    "shap_values": "inspection.shap",
    "to_onnx": "io.onnx_export",
    "to_sklearn": "io.sklearn_export",
    "tune": "inspection.tuning",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'daskforest' has no attribute {name!r}")
    return getattr(import_module(f"daskforest.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
