from .estimators import CausalForest as CausalForest
from .estimators import ExtraTreesClassifier as ExtraTreesClassifier
from .estimators import ExtraTreesRegressor as ExtraTreesRegressor
from .estimators import IsolationForest as IsolationForest
from .estimators import RandomForestClassifier as RandomForestClassifier
from .estimators import RandomForestRegressor as RandomForestRegressor
from .estimators import RandomSurvivalForest as RandomSurvivalForest
from .estimators.imputer import ForestImputer as ForestImputer
from .inspection.dependence import partial_dependence as partial_dependence
from .inspection.diagnosis import diagnose as diagnose
from .inspection.importance import oob_importance as oob_importance
from .inspection.neighbors import neighbors as neighbors
from .inspection.shap import explain as explain
from .inspection.shap import shap_base_value as shap_base_value
from .inspection.shap import shap_values as shap_values
from .inspection.tuning import tune as tune
from .io.merging import merge as merge
from .io.model_file import load as load
from .io.model_file import save as save
from .io.onnx_export import to_onnx as to_onnx
from .io.sklearn_export import to_sklearn as to_sklearn

__version__: str
