"""Holds scikit-learn's, XGBoost's and LightGBM's models to ONNX Runtime, and times them beside it.

python -m scripts.classical_models check [WORD...]   # every model, or those with a word in the name
python -m scripts.classical_models time [WORD...]    # one thread, on 1 row and on 1,000

Each is exported with its converter's defaults, and kept in build/classical. It needs skl2onnx,
onnxmltools, xgboost and lightgbm.
"""

import argparse
import sys
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx

import lanewise as lw
import lanewise.compat.onnxruntime as drop_in
from lanewise.api.results import as_arrays
from lanewise.bench import peers
from lanewise.bench.timing import time_in_turns

FOLDER = Path(__file__).parents[1] / "build" / "classical"
RANDOM = np.random.default_rng(0)
X, FRESH = (RANDOM.normal(size=(rows, 20)).astype(np.float32) for rows in (2000, 1000))
REAL = X[:, :5].sum(1) + X[:, 5] * X[:, 6] + RANDOM.normal(size=len(X))
FOUR = np.digitize(REAL, [-1.5, 0, 1.5])
TARGETS = {
    "real": REAL,
    "two": (REAL > 0).astype(int),
    "four": FOUR,
    "named": np.array(["low", "fair", "good", "high"])[FOUR],
    "pair": np.stack([REAL, X[:, 0] ** 2], 1),
    "flags": (X[:, :3] > 0).astype(int),
    "none": None,
}
FEATURES = {
    "plain": lambda x: x,
    "doubles": np.float64,
    "gaps": lambda x: np.where(np.sin(1e3 * x) > 0.9, np.float32(np.nan), x),
    "positive": lambda x: abs(x) + np.float32(0.1),
    "counts": lambda x: np.minimum(abs(x) * 2, 3).astype(np.int64),
    "codes": lambda x: np.minimum(abs(x) * 2, 3).astype(int).astype(np.float32),
    "words": lambda x: np.array(["a", "bb", "é", "d"], object)[(abs(x[:, :3]) * 9).astype(int) % 4],
    "texts": lambda x: np.array([" ".join(f"Wo{int(v * 9)}, é!" for v in r) for r in x], object),
}


def made(path, *arguments, **options):
    """The estimator at "module.Class", in scikit-learn unless the module is a library's name."""
    module, name = path.rsplit(".", 1)
    module = module if module in ("xgboost", "lightgbm") else f"sklearn.{module}"
    return getattr(import_module(module), name)(*arguments, **options)


def one(path, targets="none", features="plain", **options):
    return partial(made, path, **options), targets, features


def several(*paths, targets, features="plain"):
    def pipeline():
        return made("pipeline.Pipeline", [(path, made(path)) for path in paths])

    return pipeline, targets, features


def around(path, inner, targets, **options):
    return lambda: made(path, made(inner), **options), targets, "plain"


def committee(path, targets, *members, **options):
    return lambda: made(path, [(x, made(x)) for x in members], **options), targets, "plain"


LOGISTIC, TREE = "linear_model.LogisticRegression", "tree.DecisionTreeClassifier"
TIMED = {
    "forest of depth 8": one("ensemble.RandomForestClassifier", "two", max_depth=8),
    "forest of any depth": one("ensemble.RandomForestClassifier", "two"),
    "forest of 4 named classes": one("ensemble.RandomForestClassifier", "named", max_depth=8),
    "forest regressor": one("ensemble.RandomForestRegressor", "real", max_depth=8),
    "gradient boosting": one("ensemble.GradientBoostingClassifier", "two"),
    "gradient boosting regressor": one("ensemble.GradientBoostingRegressor", "real"),
    "XGBoost": one("xgboost.XGBClassifier", "two", n_estimators=100),
    "XGBoost regressor": one("xgboost.XGBRegressor", "real", "gaps", n_estimators=100),
    "LightGBM": one("lightgbm.LGBMClassifier", "two", verbose=-1),
    "LightGBM of 4 classes": one("lightgbm.LGBMClassifier", "four", "gaps", verbose=-1),
    "logistic regression": several("preprocessing.StandardScaler", LOGISTIC, targets="four"),
    "support vectors": one("svm.SVC", "four", probability=True),
}
OTHERS = {
    "XGBoost of 4 classes": one("xgboost.XGBClassifier", "four", "gaps", n_estimators=9),
    "LightGBM regressor": one("lightgbm.LGBMRegressor", "real", n_estimators=9, verbose=-1),
    "LightGBM named": one("lightgbm.LGBMClassifier", "named", n_estimators=9, verbose=-1),
    "forest of two targets": one("ensemble.ExtraTreesRegressor", "pair", n_estimators=5),
    "isolation forest": one("ensemble.IsolationForest", n_estimators=3),
    "histograms": one("ensemble.HistGradientBoostingClassifier", "four", "gaps", max_iter=5),
    "AdaBoost": one("ensemble.AdaBoostClassifier", "named", n_estimators=4),
    "AdaBoost regressor": one("ensemble.AdaBoostRegressor", "real", n_estimators=4),
    "bagging": one("ensemble.BaggingClassifier", "named", n_estimators=3),
    "voting": committee(
        "ensemble.VotingClassifier", "named", LOGISTIC, TREE, voting="soft", flatten_transform=False
    ),
    "stacking": committee("ensemble.StackingClassifier", "four", LOGISTIC, TREE),
    "calibrated": around("calibration.CalibratedClassifierCV", "svm.LinearSVC", "four", cv=2),
    "isotonic": around("calibration.CalibratedClassifierCV", LOGISTIC, "two", method="isotonic"),
    "one against the rest": around("multiclass.OneVsRestClassifier", LOGISTIC, "named"),
    "one against one": around("multiclass.OneVsOneClassifier", LOGISTIC, "four"),
    "several outputs": around("multioutput.MultiOutputClassifier", LOGISTIC, "flags"),
    "neighbours impute": several("impute.KNNImputer", LOGISTIC, targets="two", features="gaps"),
    "means impute": several("impute.SimpleImputer", TREE, targets="named", features="gaps"),
    "bins": one("preprocessing.KBinsDiscretizer", encode="onehot-dense"),
    "outliers": one("neighbors.LocalOutlierFactor", novelty=True),
    "one-hot words": several(
        "preprocessing.OneHotEncoder", LOGISTIC, targets="named", features="words"
    ),
    "tf-idf": several(
        "feature_extraction.text.TfidfVectorizer", LOGISTIC, targets="named", features="texts"
    ),
    "letter pairs": one(
        "feature_extraction.text.CountVectorizer", "none", "texts", analyzer="char",
        ngram_range=(1, 2),
    ),
    "hashed": one(
        "feature_extraction.FeatureHasher", "none", "words", n_features=16, input_type="string"
    ),
    **{
        path: one(path, targets, features)
        for (targets, features), paths in {
            ("named", "plain"): """svm.SVC svm.LinearSVC linear_model.SGDClassifier
                linear_model.RidgeClassifier naive_bayes.GaussianNB naive_bayes.BernoulliNB
                neighbors.KNeighborsClassifier neural_network.MLPClassifier
                discriminant_analysis.LinearDiscriminantAnalysis
                discriminant_analysis.QuadraticDiscriminantAnalysis""",
            ("two", "plain"): """svm.NuSVC linear_model.Perceptron feature_selection.SelectKBest""",
            ("four", "counts"): """naive_bayes.MultinomialNB naive_bayes.CategoricalNB
                preprocessing.OneHotEncoder preprocessing.OrdinalEncoder""",
            ("real", "plain"): """svm.SVR linear_model.Ridge linear_model.BayesianRidge
                neighbors.KNeighborsRegressor cross_decomposition.PLSRegression""",
            ("real", "doubles"): """gaussian_process.GaussianProcessRegressor
                linear_model.LinearRegression""",
            ("real", "codes"): "preprocessing.TargetEncoder",
            ("none", "plain"): """svm.OneClassSVM cluster.KMeans mixture.GaussianMixture
                mixture.BayesianGaussianMixture decomposition.PCA decomposition.KernelPCA
                decomposition.TruncatedSVD preprocessing.PolynomialFeatures
                preprocessing.PowerTransformer preprocessing.QuantileTransformer
                preprocessing.RobustScaler preprocessing.MinMaxScaler preprocessing.Normalizer
                preprocessing.Binarizer preprocessing.MaxAbsScaler""",
            ("none", "positive"): "feature_extraction.text.TfidfTransformer",
        }.items()
        for path in paths.split()
    },
}  # fmt: skip


def exported(name, build, targets, features):
    """The model's bytes, and rows that it was not fitted on."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        x, y = FEATURES[features](X), TARGETS[targets]
        count = len(x) if name in TIMED else 200
        estimator = build().fit(x[:count], None if y is None else y[:count])
        FOLDER.mkdir(parents=True, exist_ok=True)
        model = converted(estimator, x)
        for node in model.graph.node:  # Without this, ONNX Runtime needs en_US installed.
            if node.op_type == "StringNormalizer":
                node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
        path.write_bytes(model.SerializeToString())
    return path.read_bytes(), FEATURES[features](FRESH)


def converted(estimator, x):
    library = type(estimator).__module__.partition(".")[0]
    if library == "sklearn":
        # By default skl2onnx refuses its own isolation forests.
        opsets = {"": 18, "ai.onnx.ml": 3} if "Isolation" in type(estimator).__name__ else None
        return import_module("skl2onnx").to_onnx(estimator, x[:1], target_opset=opsets)
    types = import_module("onnxmltools.convert.common.data_types")
    convert = getattr(import_module("onnxmltools"), f"convert_{library}")
    return convert(estimator, initial_types=[("X", types.FloatTensorType([None, x.shape[1]]))])


def sessions(data):
    peers.forbid_telemetry()
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    for runtime in (onnxruntime, drop_in):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        yield runtime.InferenceSession(data, options)


def compare(theirs, ours, rows):
    feed, names = {"X": rows}, [x.name for x in theirs.get_outputs()]
    results = [dict(zip(names, x.run(None, feed), strict=True)) for x in (ours, theirs)]
    assert [x.type for x in ours.get_outputs()] == [x.type for x in theirs.get_outputs()]
    assert [*map(type, results[0].values())] == [*map(type, results[1].values())]
    for got, wanted in zip(*(as_arrays(x).values() for x in results), strict=True):
        if wanted.dtype.kind == "f":
            scale = np.nanmax(abs(wanted), initial=0)
            np.testing.assert_allclose(got, wanted, 0, 1e-4 * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def check(name, data, rows):
    theirs, ours = sessions(data)
    for count in (1, 100):
        compare(theirs, ours, rows[:count])
    slow = {x.name for x in ours.model.profile({"X": rows[:9]}, repeats=1) if x.runs_on != "kernel"}
    print(f"{name}: right{', on NumPy: ' * bool(slow)}{', '.join(sorted(slow))}")


def race(name, data, rows):
    theirs, ours = sessions(data)
    cells = []
    for count in (1, 1000):
        compare(theirs, ours, rows[:count])
        calls = {x: partial(x.run, None, {"X": rows[:count]}) for x in (ours, theirs)}
        us, peer = (x.median * 1e6 for x in time_in_turns(calls, seconds=0.3).values())
        cells += [f"{us:,.1f}", f"{peer:,.1f}", f"{peer / us:.1f}"]
    print(f"| {name} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=["check", "time"])
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    is_timed, failures = arguments.task == "time", 0
    if is_timed:
        print("| model | 1 row, µs | ONNX Runtime | lead | 1,000 rows, µs | ONNX Runtime | lead |")
    for name, recipe in (TIMED if is_timed and not arguments.words else TIMED | OTHERS).items():
        if arguments.words and not any(word in name for word in arguments.words):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                data, rows = exported(name, *recipe)
            next(sessions(data))
        except Exception as error:
            print(f"{name}: has no export that ONNX Runtime takes: {str(error)[:100]!r}")
            continue
        try:
            (race if is_timed else check)(name, data, rows)
        except (AssertionError, lw.Error) as error:
            failures += 1
            print(f"{name}: FAILS: {str(error).strip()[:300]}")
    return failures


if __name__ == "__main__":
    sys.exit(bool(main()))
