"""The operators of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import lanewise as lw
from lanewise.bench import peers
from tests.formats.onnx.models import Fed, check_with_peer, floats, one_node
from tests.support import TARGETS, assert_close

F, I64 = np.float32, np.int64
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
CLASSIFIES = {"outputs": ("label", "scores")}
#: Whole numbers meet the thresholds exactly.
ROWS = np.round(floats(40, 3) * 3)
GAPS = np.where(floats(40, 3) > 0.6, F(np.nan), ROWS)
NAMES = np.array([["b", "", "é"], ["a", "b", "z"]], object)


def model_of(operator, x, *others, version=3, **attributes):
    """With an open number of rows."""
    data, feeds = one_node(f"ai.onnx.ml.{operator}", x, *others, **attributes)
    model = onnx.load_from_string(data)
    model.opset_import[0].version = version
    if x.ndim > 1:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model.SerializeToString(), feeds


def check(*arguments, tolerance=1e-5, target="reference", **attributes):
    check_with_peer(*model_of(*arguments, **attributes), tolerance=tolerance, target=target)


def results(*arguments, **attributes):
    data, feeds = model_of(*arguments, **attributes)
    return [*lw.load(data, target="reference").run(feeds).values()]


def numbers(count, low=-1.0, high=1.0):
    return floats(count, low=low, high=high).tolist()


def forest(prefix, targets, *, depths=(3, 0, 2, 4), weights=numbers):
    """Full trees in the older layout. `targets(leaf)` lists those that a leaf has weights for."""
    rng, nodes, leaves = np.random.default_rng(len(depths)), [], []
    for tree, depth in enumerate(depths):
        for at in range(2 ** (depth + 1) - 1):
            if at < 2**depth - 1:
                test = f"BRANCH_{MODES[rng.integers(6)]}", float(rng.integers(-2, 3))
                nodes.append(
                    (tree, at, *test, *rng.integers((3, 2)).tolist(), 2 * at + 1, 2 * at + 2)
                )
            else:
                nodes.append((tree, at, "LEAF", 0.0, 0, 0, 0, 0))
                leaves += [(tree, at, target) for target in targets(at)]
    fields = (
        "treeids nodeids modes values featureids missing_value_tracks_true truenodeids falsenodeids"
    )
    names = [f"nodes_{x}" for x in fields.split()] + [
        f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids")
    ]
    columns = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {**dict(zip(names, columns, strict=True)), f"{prefix}_weights": weights(len(leaves))}


@pytest.mark.parametrize("how", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("x", [GAPS, np.float64(GAPS)], ids=["float32", "float64"])
def test_tree_regressor(how, x):
    for count, targets, base in (
        (1, lambda _: [0], [0.5]),
        (2, lambda _: [1, 0], [0.5, -2.0]),
        (4, lambda leaf: {leaf % 3, leaf % 2}, None),
    ):
        trees = forest("target", targets) | {"n_targets": count, "base_values": base}
        check("TreeEnsembleRegressor", x, aggregate_function=how, **trees)


def test_long_lists_of_attributes_are_read_in_runs():
    trees = forest("target", lambda _: [0], depths=[9])
    trees["nodes_missing_value_tracks_true"] = [
        -x for x in trees["nodes_missing_value_tracks_true"]
    ]
    check("TreeEnsembleRegressor", ROWS, n_targets=1, **trees)


def test_thresholds_in_float64_keep_their_digits():
    trees = forest("target", lambda _: [0])
    for name in ("nodes_values", "target_weights"):
        trees[f"{name}_as_tensor"] = numpy_helper.from_array(np.float64(trees.pop(name)) + 1e-12)
    check("TreeEnsembleRegressor", np.float64(ROWS), n_targets=1, **trees)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("base", [None, [0.1, -0.2, 0.3, 0.0]])
def test_tree_classifier(transform, base):
    """Where all of a row's scores are negative, a class that has none must not win."""
    trees = forest("class", lambda leaf: [leaf % 4], depths=(3, 2))
    how = {"post_transform": transform, "base_values": base, **trees, **CLASSIFIES}
    check("TreeEnsembleClassifier", GAPS, classlabels_int64s=[7, 3, 5, -1], **how)
    check("TreeEnsembleClassifier", I64(ROWS), version=1, classlabels_strings=[*"abcd"], **how)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("base", [None, [0.1]])
@pytest.mark.parametrize("lowest", [-0.3, 0.0])
def test_trees_that_give_two_classes_one_score(transform, base, lowest):
    trees = forest("class", lambda _: [0], weights=lambda count: numbers(count, lowest, 0.25))
    how = {"post_transform": transform, "base_values": base, **trees, **CLASSIFIES}
    check("TreeEnsembleClassifier", GAPS, classlabels_int64s=[5, 9], **how)


@pytest.mark.parametrize("trees", [20, 100])
def test_a_tied_vote_goes_as_the_rounding_in_float32_has_it(trees):
    votes = forest(
        "class", lambda _: [0], depths=[0] * trees, weights=lambda n: [1 / n, 0.0] * (n // 2)
    )
    check("TreeEnsembleClassifier", ROWS, classlabels_int64s=[0, 1], **votes, **CLASSIFIES)


def test_trees_that_score_both_of_two_classes_choose_the_higher():
    """ONNX Runtime would give 1 for both rows, and turn the scores round for the base values."""
    stump = forest("class", lambda _: [0, 1], depths=[1], weights=lambda _: [0.8, 0.2, 0.3, 0.7])
    stump |= {"nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"], "nodes_values": [0.0] * 3}
    how = {"classlabels_int64s": [5, 9], "base_values": [-0.1, 0.1], **stump, **CLASSIFIES}
    labels, scores = results("TreeEnsembleClassifier", F([[-1] * 3, [1] * 3]), **how)
    assert labels.tolist() == [5, 9]
    np.testing.assert_allclose(scores, [[0.7, 0.3], [0.2, 0.8]], 1e-6)


def test_a_regressor_of_one_target_has_its_transform():
    """ONNX Runtime leaves it out."""
    (y,) = results("LinearRegressor", F([[2]]), coefficients=[0.5], post_transform="LOGISTIC")
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-1)), 1e-6)


def newer_layout(dtype, **attributes):
    arrays = {
        "nodes_modes": np.uint8([6, 0, 6, 5, 1]),
        "nodes_splits": dtype([0, 1, 0, -1, 0]),
        "membership_values": dtype([-2, 0, 3, np.nan, 1, np.nan]),
        "leaf_weights": dtype([0.3, -0.6, 0.8, 0.1, -0.2, 0.5, 0.9]),
    }
    return model_of(
        "TreeEnsemble", dtype(GAPS), version=5, tree_roots=[0, 3], n_targets=2,
        nodes_featureids=[0, 1, 2, 2, 0], nodes_missing_value_tracks_true=[1, 0, 0, 0, 1],
        nodes_truenodeids=[1, 0, 2, 4, 5], nodes_trueleafs=[0, 1, 1, 0, 1],
        nodes_falsenodeids=[2, 1, 3, 4, 6], nodes_falseleafs=[0, 1, 1, 1, 1],
        leaf_targetids=[0, 1, 1, 0, 0, 1, 0], **attributes,
        **{name: numpy_helper.from_array(x) for name, x in arrays.items()},
    )  # fmt: skip


@pytest.mark.parametrize("how", range(4))
@pytest.mark.parametrize("dtype", [F, np.float64])
def test_trees_in_the_newer_layout(how, dtype):
    check_with_peer(*newer_layout(dtype, aggregate_function=how), target="reference")


@pytest.mark.parametrize(("ours", "theirs"), [(1, 2), (2, 1), (3, 3)])
def test_the_newer_layout_numbers_its_transforms_as_the_format_does(ours, theirs):
    """ONNX Runtime has the softmax and the logistic function the other way round."""
    (data, feeds), (other, _) = (newer_layout(F, post_transform=x) for x in (ours, theirs))
    assert_close(lw.load(data).run(feeds)["y"], *peers.results("onnxruntime", other, feeds))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "one number"),
        ({"nodes_featureids": [3, 0, 0]}, "features must be at least 4"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [0, 1]}, "target is not below 1"),
        ({"target_ids": [0, -1]}, "negative target"),
    ],
)
def test_a_broken_tree_is_refused(change, message):
    trees = forest("target", lambda _: [0], depths=[1]) | change
    with pytest.raises(lw.ModelError, match=message):
        lw.load(model_of("TreeEnsembleRegressor", ROWS, n_targets=1, **trees)[0])


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    how = {"coefficients": numbers(9, -0.04, 0.04), "intercepts": numbers(3, 0.4, 0.6)}
    how["post_transform"] = transform
    tolerance = 2e-3 if transform == "PROBIT" else 1e-5  # In float32 its terms cancel.
    check("LinearRegressor", ROWS, targets=3, tolerance=tolerance, **how)
    how |= {"classlabels_strings": [*"abc"], **CLASSIFIES}
    check("LinearClassifier", I64(ROWS), tolerance=tolerance, **how)


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_a_linear_classifier_with_one_score_for_two_classes(transform):
    how = {"coefficients": numbers(3), "intercepts": [0.1], "post_transform": transform}
    check("LinearClassifier", ROWS, classlabels_ints=[4, 2], **how, **CLASSIFIES)


def machine(kernel, vectors, rows):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
        "support_vectors": numbers(3 * vectors),
        "coefficients": numbers(rows * vectors),
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[2, 3], [2, 1, 3], [1, 2, 0, 3, 2]])
@pytest.mark.parametrize("chances", [False, True])
def test_support_vector_classifier(kernel, counts, chances):
    pairs = len(counts) * (len(counts) - 1) // 2
    how = machine(kernel, sum(counts), len(counts) - 1) | {"rho": numbers(pairs), **CLASSIFIES}
    how |= {"prob_a": numbers(pairs, -3, -1), "prob_b": numbers(pairs)} if chances else {}
    labels = [9, 1, 4, 0, 6][: len(counts)]
    check("SVMClassifier", ROWS, vectors_per_class=counts, classlabels_ints=labels, **how)


@pytest.mark.parametrize("target", TARGETS)
def test_a_support_vector_classifier_runs_on_kernels(target):
    how = machine("RBF", 70, 3) | {"rho": numbers(6), "vectors_per_class": [9, 30, 11, 20]}
    how |= {"prob_a": numbers(6, -3, -1), "prob_b": numbers(6), "classlabels_ints": [9, 1, 4, 0]}
    data, _ = model_of("SVMClassifier", ROWS, **how, **CLASSIFIES)
    model = check_with_peer(data, {"x0": ROWS[:37]}, {"x0": ROWS[:1]}, target=target)
    assert {step.runs_on for step in model.steps()} == {"kernel"}


@pytest.mark.parametrize(("classes", "lowest"), [(2, -1), (2, 0), (3, -1)])
def test_support_vector_classifier_without_vectors(classes, lowest):
    how = {"coefficients": numbers(3 * classes, lowest), "rho": [0.1], "kernel_params": [0.0] * 3}
    check("SVMClassifier", ROWS, classlabels_ints=[9, 1, 4][:classes], **how, **CLASSIFIES)


@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regressor(one_class):
    how = {"rho": [0.1], "one_class": one_class}
    check("SVMRegressor", ROWS, n_supports=4, **machine("POLY", 4, 1), **how)
    check("SVMRegressor", ROWS, coefficients=numbers(3), kernel_params=[0.0] * 3, **how)


def test_distances_keep_their_digits_far_from_the_origin():
    how = machine("RBF", 4, 1) | {"support_vectors": numbers(12, 9999, 10001)}
    check("SVMRegressor", ROWS + 10000, n_supports=4, rho=[0.0], target=None, **how)


PREPARATIONS = [
    *(("Scaler", t(ROWS), {"offset": [0.5, -1, 2], "scale": [0.3, 2, -1]})
      for t in (F, I64, np.float64)),
    ("Scaler", np.float64(ROWS) + 1e8, {"offset": [1e8], "scale": [0.5]}),
    *(("Normalizer", x, {"norm": norm})
      for x in (F([[0, 0], [-1, -3], [2, -5]]), I64([3, -4])) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", ROWS, {"threshold": 1.0}),
    ("Imputer", GAPS, {"imputed_value_floats": [0.5, 7, 8], "replaced_value_float": np.nan}),
    ("Imputer", GAPS, {"imputed_value_floats": [0.5], "replaced_value_float": 2.0}),
    ("Imputer", I64(ROWS), {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": -1}),
    ("OneHotEncoder", F([[1.5, -2], [0, 7]]), {"cats_int64s": [1, -2, 0]}),
    ("OneHotEncoder", NAMES, {"cats_strings": ["é", "b", "a"]}),
    ("CategoryMapper", NAMES, {"cats_strings": ["é", "b"], "cats_int64s": [4, 2],
                               "default_int64": 9}),
    ("CategoryMapper", I64(ROWS), {"cats_strings": ["é", "b"], "cats_int64s": [1, -2]}),
    ("LabelEncoder", NAMES, {"version": 1, "classes_strings": ["z", "b"]}),
    ("LabelEncoder", I64(ROWS), {"version": 1, "classes_strings": ["z", "b"],
                                 "default_string": "?"}),
    ("LabelEncoder", NAMES, {"keys_strings": ["z", "b", "z"], "values_floats": [0.5, 2, 3]}),
    ("LabelEncoder", I64(ROWS), {"keys_int64s": [2, -1], "values_strings": ["z", "b"]}),
    ("LabelEncoder", GAPS, {"version": 4, "keys_floats": [np.nan, 0], "values_int64s": [3, 4]}),
    ("LabelEncoder", NAMES, {"version": 4, "keys_strings": ["a", "b"],
                             "values_tensor": numpy_helper.from_array(np.int16([3, 4])),
                             "default_tensor": numpy_helper.from_array(np.int16([9]))}),
]  # fmt: skip


@pytest.mark.parametrize(("operator", "x", "attributes"), PREPARATIONS)
def test_features_are_prepared(operator, x, attributes):
    check(operator, x, **attributes)


def test_numbers_are_encoded_on_a_kernel():
    keys = {"keys_floats": [np.nan, 0, -3, 2, 7, -1], "values_int64s": range(6), "version": 4}
    for x, how in ((GAPS, keys), (I64(ROWS), {"keys_int64s": [2], "values_floats": [0.5]})):
        model = check_with_peer(*model_of("LabelEncoder", x, **how))
        assert {step.runs_on for step in model.steps()} == {"kernel"}


@pytest.mark.parametrize("x", [ROWS, ROWS[0], NAMES, I64(ROWS).reshape(5, 8, 3)])
@pytest.mark.parametrize("indices", [I64(1), Fed(I64([[2, 0], [0, 1]]))])
def test_features_are_chosen(x, indices):
    check("ArrayFeatureExtractor", x, indices)


def test_features_are_cut_or_filled_and_joined():
    check("FeatureVectorizer", I64(ROWS), Fed(I64(-ROWS)), inputdimensions=[2, 5])


def test_an_unknown_category_may_be_an_error():
    with pytest.raises(lw.ArgumentError, match="OneHotEncoder"):
        results("OneHotEncoder", NAMES, cats_strings=["a", "b"], zeros=0)


def test_a_compiled_classifier_takes_any_number_of_rows():
    how = forest("class", lambda _: range(3)) | {"post_transform": "SOFTMAX", **CLASSIFIES}
    data, _ = model_of("TreeEnsembleClassifier", ROWS, classlabels_strings=[*"abc"], **how)
    many = np.tile(GAPS, (600, 1))
    check_with_peer(data, *({"x0": many[:count]} for count in (3, 1, 0, len(many))))
