"""A forest as an ONNX graph of standard operators."""

from typing import Any

import numpy as np

from daskforest import __version__
from daskforest.core.tree.structure import LEAF, Tree
from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.packing import estimator_name
from daskforest.graph.storing import in_memory
from daskforest.tables.columns import CATEGORY
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target

try:
    from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: pip install onnx") from error

ML = "ai.onnx.ml"
OPSETS = {"": 17, ML: 3}
IR_VERSION = 8
LARGEST_MODEL = 2**31  # bytes that Protocol Buffers can hold
NODE_BYTES, VALUE_BYTES = 40, 16


class _Graph:
    def __init__(self) -> None:
        self.inputs: list = []
        self.outputs: list = []
        self.nodes: list = []
        self.constants: list = []

    def input(self, name: str, dtype: int, shape: list) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, dtype, ["rows", *shape]))
        return name

    def output(self, name: str, source: str, dtype: int, shape: list) -> None:
        if any(name == column.name for column in self.inputs):
            raise ValueError(f"Column {name!r} has the name of an ONNX output. Rename the column.")
        self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, dtype, ["rows", *shape]))

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are the names of earlier results, or constants."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        result = f"daskforest/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, values: Any) -> str:
        name = f"daskforest/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def to_onnx(model: Any, dtype: Any = np.float64) -> ModelProto:
    """Export a forest as an ONNX model that sends every row to the same leaves.

    Parameters
    ----------
    model : estimator
        A fitted daskforest forest.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the numeric inputs.

    Returns
    -------
    onnx.ModelProto
        It takes one input, "X", or with categories an input for each column. Its outputs are
        "label" and "probabilities", or "prediction".

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, to_onnx
    >>> exported = to_onnx(RandomForestRegressor(5).fit([[0], [1]], [2.0, 4.0]))
    >>> exported.graph.input[0].name, exported.graph.output[0].name
    ('X', 'prediction')
    """
    check_is_forest(model, "to_onnx")
    name, fitted = estimator_name(model), model._fitted
    trees, schema, target = list(in_memory(fitted.forest).trees), fitted.schema, fitted.target
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    _refuse_what_cannot_be_held(trees, schema, target)

    graph = _Graph()
    features = _add_inputs(graph, schema, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    features, columns = _add_category_positions(graph, features, trees, schema)
    _add_outputs(graph, _add_trees(graph, features, columns, trees, target), target)
    return helper.make_model(
        helper.make_graph(graph.nodes, name, graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="daskforest",
        producer_version=__version__,
    )


def _refuse_what_cannot_be_held(trees: list[Tree], schema: Schema, target: Target) -> None:
    for feature, kind in schema.kinds.items():
        if kind != CATEGORY:
            raise ValueError(
                f"Column {schema.label(feature)} is a {kind}, for which ONNX has no type. "
                "Convert it to numbers, and fit again."
            )
    for classes in target.classes:
        if classes.dtype.kind not in "biuf" and not all(isinstance(c, str) for c in classes):
            raise ValueError(
                f"ONNX has no type for labels such as {classes[0]!r}. Use numbers or text."
            )
    size = sum(
        NODE_BYTES * tree.n_nodes + VALUE_BYTES * len(tree.value) + 8 * len(tree.category_position)
        for tree in trees
    )
    if size > LARGEST_MODEL:
        raise ValueError(
            f"This forest needs about {size / 2**30:.1f} GiB in ONNX, which holds at most 2. "
            "Use fewer trees, or a larger min_samples_leaf."
        )


def _add_inputs(graph: _Graph, schema: Schema, number: int) -> str:
    """The matrix of features. A category is its code; a missing or unseen one is NaN."""
    if not schema.categories:
        matrix = graph.input("X", number, [schema.n_features])
        return graph.add("Cast", matrix, to=TensorProto.DOUBLE)
    columns = []
    for feature, name in enumerate(schema.names or [f"x{i}" for i in range(schema.n_features)]):
        if feature in schema.categories:
            categories = schema.categories[feature].to_pylist() or [""]
            column = graph.add(
                "LabelEncoder",
                graph.input(name, TensorProto.STRING, []),
                domain=ML,
                keys_strings=categories,
                values_floats=np.arange(len(categories), dtype=float),
                default_float=np.nan,
            )
        else:
            column = graph.input(name, number, [])
        column = graph.add("Cast", column, to=TensorProto.DOUBLE)
        columns.append(graph.add("Unsqueeze", column, [1]))
    return graph.add("Concat", *columns, axis=1)


def _add_category_positions(
    graph: _Graph, features: str, trees: list[Tree], schema: Schema
) -> tuple[str, list[np.ndarray]]:
    """One more column for each tree's order of a feature's categories; and each node's column."""
    sources: list[int] = []
    tables, columns = [], []
    for tree in trees:
        column = np.where(tree.is_split, tree.feature, 0).astype(np.int64)
        for feature, positions in tree.category_orders().items():
            column[tree.feature == feature] = schema.n_features + len(sources)
            sources.append(feature)
            tables.append(np.r_[np.nan, np.where(positions < 0, np.nan, positions)])
        columns.append(column)
    if not sources:
        return features, columns
    codes = graph.add("Gather", features, sources, axis=1)
    codes = graph.add("Where", graph.add("IsNaN", codes), -1.0, codes)
    first_category = np.cumsum([1, *map(len, tables[:-1])])
    places = graph.add("Add", graph.add("Cast", codes, to=TensorProto.INT64), first_category)
    ordered = graph.add("Gather", np.concatenate(tables), places)
    return graph.add("Concat", features, ordered, axis=1), columns


def _add_trees(
    graph: _Graph, features: str, columns: list[np.ndarray], trees: list[Tree], target: Target
) -> str:
    """The forest's mean values, rows by width."""
    parts = [
        _attributes(number, *each) for number, each in enumerate(zip(trees, columns, strict=True))
    ]
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    thresholds, values = joined.pop("thresholds"), joined.pop("values")
    width, outputs = trees[0].width, joined["target_ids"]

    # The operator's result is float32. Centred and scaled, a regression target loses nothing of
    # its variation to a large offset, and neither overflows nor vanishes.
    centre, scale = np.zeros(width), np.ones(width)
    for output in range(0 if target.classes else width):
        own = values[outputs == output]
        centre[output] = np.median(own)
        scale[output] = 2.0 ** max(np.frexp(np.abs(own).max())[1] - 100, -900)
    weights = (values - centre[outputs]) / scale[outputs]

    sums = graph.add(
        "TreeEnsembleRegressor",
        features,
        domain=ML,
        n_targets=width,
        nodes_values_as_tensor=numpy_helper.from_array(thresholds),
        target_weights_as_tensor=numpy_helper.from_array(weights),
    )
    # Filled in directly: `make_node` would check the type of each of millions of items.
    graph.nodes[-1].attribute.extend(
        AttributeProto(name=name, type=AttributeProto.STRINGS, strings=items.tolist())
        if name == "nodes_modes"
        else AttributeProto(name=name, type=AttributeProto.INTS, ints=items.tolist())
        for name, items in joined.items()
    )
    sums = graph.add("Cast", sums, to=TensorProto.DOUBLE)
    sums = graph.add("Add", sums, len(trees) * centre / scale)
    return graph.add("Div", sums, len(trees) / scale)


def _attributes(number: int, tree: Tree, columns: np.ndarray) -> dict[str, np.ndarray]:
    nodes, is_split, left = np.arange(tree.n_nodes), tree.is_split, tree.left_children()
    thresholds, missing_left = np.zeros(tree.n_nodes), np.zeros(tree.n_nodes, np.int8)
    thresholds[is_split], missing_left[is_split] = tree.threshold, tree.missing_left
    owners = np.repeat(nodes, tree.value_count)
    at_leaf = tree.feature[owners] == LEAF
    return {
        "nodes_treeids": np.full(tree.n_nodes, number),
        "nodes_nodeids": nodes,
        "nodes_featureids": columns,
        "nodes_modes": np.array([b"LEAF", b"BRANCH_LEQ"], object)[is_split.astype(np.int8)],
        "nodes_truenodeids": np.where(is_split, left, 0),
        "nodes_falsenodeids": left + 1,
        "nodes_missing_value_tracks_true": missing_left,
        "thresholds": thresholds,
        "target_treeids": np.full(at_leaf.sum(), number),
        "target_nodeids": owners[at_leaf],
        "target_ids": tree.value_column[at_leaf].astype(np.int64),
        "values": tree.value[at_leaf].astype(np.float64),
    }


def _add_outputs(graph: _Graph, means: str, target: Target) -> None:
    single = target.n_outputs == 1
    if not target.classes:
        prediction = graph.add("Squeeze", means, [1]) if single else means
        shape = [] if single else [target.n_outputs]
        graph.output("prediction", prediction, TensorProto.DOUBLE, shape)
    for output, (classes, at) in enumerate(zip(target.classes, target.class_columns, strict=True)):
        suffix = "" if single else f"_{output}"
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        shares = means if single else graph.add("Slice", means, [at.start], [at.stop], [1])
        label = graph.add("Gather", classes, graph.add("ArgMax", shares, axis=1, keepdims=0))
        graph.output(f"label{suffix}", label, helper.np_dtype_to_tensor_dtype(classes.dtype), [])
        graph.output(f"probabilities{suffix}", shares, TensorProto.DOUBLE, [len(classes)])
