"""Level codes as one tree sees them."""

import numpy as np


def in_tree_order(codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each level's position; NaN if it is missing, or if its position is negative."""
    places = np.append(np.where(positions < 0, np.nan, positions), np.nan)
    return places[np.where((codes >= 0) & (codes < len(positions)), codes, -1).astype(np.intp)]
