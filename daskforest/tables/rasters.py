"""xarray rasters as tables with a row for each cell, and results back on their coordinates.

A raster is a Dataset, whose variables are its bands, or a DataArray with a `band` dimension.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from daskforest.graph.blocks import array_of
from daskforest.graph.tasks import tasks

BAND = "band"


def is_raster(X: Any) -> bool:
    is_xarray = type(X).__module__.startswith("xarray.")
    return is_xarray and (hasattr(X, "data_vars") or BAND in X.dims)


def band_labels(X: Any) -> list:
    """A DataArray whose bands have no coordinate has them numbered from 0."""
    if hasattr(X, "data_vars"):  # a variable with no dimension holds the map projection
        return [name for name, variable in X.data_vars.items() if variable.ndim]
    return X[BAND].values.tolist()


@dataclass(frozen=True)
class Raster:
    labels: list
    bands: list  # DataArrays on the same dimensions, with NaN for no data

    @classmethod
    def of(cls, X: Any, places: list[int] | None = None) -> Raster:
        """The bands at these places among `band_labels`, or all of them."""
        import xarray as xr

        labels = band_labels(X)
        places = list(range(len(labels))) if places is None else places
        if hasattr(X, "data_vars"):
            bands = [X[labels[place]] for place in places]
        else:
            bands = [X.isel({BAND: place}, drop=True) for place in places]
        if not bands or not bands[0].ndim:
            raise ValueError("A raster needs at least one band, and one dimension of cells.")
        return cls([labels[place] for place in places], list(xr.broadcast(*map(_decoded, bands))))

    @property
    def lazy(self) -> bool:
        return any(band.chunks for band in self.bands)

    def table(self) -> Any:
        """A pandas or Dask frame of all the cells, in C order."""
        return _cell_table(self.bands).rename(columns=dict(enumerate(self.labels)))

    def labelled_cells(self, vectors: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The table and the vectors, for the cells that have data in some band and a y."""
        layers = [self._layer(name, values) for name, values in vectors.items()]
        cells, n_bands = _cell_table(self.bands + layers), len(self.bands)
        places = {name: at for at, name in enumerate(vectors, n_bands)}
        bands = list(range(n_bands))
        has_data = cells[bands].notnull().any(axis=1)
        cells = cells[has_data & cells[places["y"]].notnull() if "y" in places else has_data]
        table = cells[bands].rename(columns=dict(enumerate(self.labels)))
        return table, {name: cells[at].rename(None) for name, at in places.items()}

    def _layer(self, name: str, values: Any) -> Any:
        """A value for each cell, as one more band."""
        import xarray as xr

        grid = self.bands[0]
        if not isinstance(values, xr.DataArray):
            values = values if hasattr(values, "reshape") else np.asarray(values)
            if values.shape not in (grid.shape, (grid.size,)):
                raise ValueError(f"{name} has shape {values.shape}, but the cells {grid.shape}.")
            return xr.DataArray(values.reshape(grid.shape), dims=grid.dims)
        if not set(values.dims) <= set(grid.dims):
            raise ValueError(f"{name} has dimensions {values.dims}, but the cells {grid.dims}.")
        try:
            xr.align(grid, values, join="exact", copy=False)
        except ValueError:
            raise ValueError(
                f"{name} is not on the coordinates of X. Put it there with {name}.reindex_like(X)."
            ) from None
        return _decoded(values).broadcast_like(grid).transpose(*grid.dims)

    def map(self, function: Callable, axes: Mapping[str, Any]) -> Any:
        """`function(table)` as a DataArray, whose further dimensions and coordinates are `axes`.

        A lazy raster gives it a Dask array whose chunks are frames, one for each tile.
        """
        import xarray as xr

        grid = self.bands[0]
        if self.lazy:
            values = self._map_tiles(function)
        else:
            rows = function(self.table())
            values = rows.reshape(*grid.shape, *rows.shape[1:])
        coords = {name: labels for name, labels in axes.items() if labels is not None}
        result = xr.DataArray(values, grid.coords, (*grid.dims, *axes), name="prediction")
        return result.assign_coords(coords)

    def _map_tiles(self, function: Callable) -> Any:
        import xarray as xr

        bands = xr.unify_chunks(*(band.chunk() for band in self.bands))
        chunks = bands[0].chunks
        tiles = zip(
            *(band.data.to_delayed(optimize_graph=False).flat for band in bands), strict=True
        )
        tables = tasks("cells", _ravelled, tiles)
        rows = function(array_of(tables, ((np.nan,) * len(tables), (len(bands),)), float))
        parts = rows.to_delayed(optimize_graph=False).flat
        shapes = [(*tile, *rows.shape[1:]) for tile in product(*chunks)]
        results = tasks("tiles", np.reshape, zip(parts, shapes, strict=True))
        return array_of(results, (*chunks, *rows.chunks[1:]), rows.dtype)


def _decoded(band: Any) -> Any:
    """A file that was opened without decoding names its value for no data in an attribute."""
    no_data = band.attrs.get("_FillValue", band.attrs.get("nodata"))
    return band if no_data is None else band.where(band != no_data)


def _ravelled(*bands: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(np.ravel, bands))), copy=False)


def _cell_table(bands: list) -> Any:
    """Its columns are numbered, since a band may share a name with y or a dimension."""
    if not any(band.chunks for band in bands):
        return _ravelled(*(band.values for band in bands))
    import dask.dataframe as dd
    import xarray as xr

    # Whole lines of cells, so that the order of the rows does not depend on the tiles.
    first, *others = bands[0].dims
    lines = {first: "auto"} | dict.fromkeys(others, -1)
    arrays = [band.data for band in xr.unify_chunks(*(band.chunk(lines) for band in bands))]
    strips = zip(*(array.to_delayed(optimize_graph=False).flat for array in arrays), strict=True)
    meta = _ravelled(*(np.empty(0, array.dtype) for array in arrays))
    return dd.from_delayed(tasks("cells", _ravelled, strips), meta, verify_meta=False)


def with_empty_cells(dtype: Any) -> np.dtype:
    """The type of results that can also be NaN."""
    return np.result_type(dtype, np.float32) if np.dtype(dtype).kind in "biuf" else np.dtype(object)


def leave_empty_cells(finish: Callable, result: np.ndarray, cells: pd.DataFrame) -> np.ndarray:
    values = finish(result, cells)
    values = values.astype(with_empty_cells(values.dtype), copy=False)
    values[cells.isna().all(axis=1).to_numpy()] = np.nan
    return values
