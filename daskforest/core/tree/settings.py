"""What the grower is told about the problem and about when to stop."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TreeSettings:
    """scikit-learn's parameters, checked and with fractions already turned into counts."""

    criterion: str  # a key of `recipe.CRITERIA`
    max_features: int
    n_classes: tuple[int, ...] = ()  # one an output; empty for regression
    n_categories: tuple[int, ...] = ()  # one a feature, 0 where numeric; empty if all are
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    monotonic: tuple[int, ...] = ()  # one a feature; for two classes, of the second's share
    random_splits: bool = False  # extra trees
    balance_classes: bool = False  # class_weight="balanced_subsample"
    n_times: int = 0  # the event times of a survival forest
    features_per_tree: int = 0  # if set, each tree draws so many and never sees the others

    @property
    def has_own_split_values(self) -> bool:
        """Medians and clipped values are not the weighted mean of the children's."""
        return self.criterion == "absolute_error" or any(self.monotonic)
