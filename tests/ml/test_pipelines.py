"""The CPU's forms of the nodes around a classic model, against the graph as written."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from optimize.building import Builder
from optimize.checking import Checked, checked
from skl2onnx import to_onnx
from sklearn import impute, linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import kinference as ki

ML = "ai.onnx.ml"
AWKWARD = np.array([-np.inf, -1.5, -1, -0.0, 0, 0.5, 1, 2, 2.5, 1e30, np.nan], np.float32)


class MLBuilder(Builder):
    def model(self, outputs, types=None):
        model = super().model(outputs, types)
        model.opset_import.append(helper.make_opsetid(ML, 3))
        return model


def kernels(model):
    return [step.kernel for step in model.plan()]


def grown(g, x, width):
    """One more step on a float matrix, and its new width."""
    rng = g.random
    per_column = rng.normal(size=rng.choice([1, width])).tolist()
    chosen = rng.integers(width, size=rng.integers(1, 4))
    keys = rng.integers(-2, 4, size=3).tolist()
    return [
        lambda: (x.ArrayFeatureExtractor(chosen, domain=ML), len(chosen)),
        lambda: (x.Gather(chosen - rng.choice([0, width]), axis=1), len(chosen)),
        lambda: (x.Scaler(offset=per_column, scale=per_column[::-1], domain=ML), width),
        lambda: (x.Imputer(imputed_value_floats=per_column, replaced_value_float=np.nan, domain=ML), width),
        lambda: (x.Imputer(imputed_value_floats=per_column, replaced_value_float=0.0, domain=ML), width),
        lambda: (x.to(np.int64).OneHotEncoder(cats_int64s=keys, domain=ML).Reshape([-1, 3 * width]), 3 * width),
        lambda: (x.to(np.int64).to(np.float32), width),
    ][rng.integers(7)]()


@pytest.mark.parametrize("seed", range(60))
def test_random_column_steps_keep_every_bit(seed):
    g = MLBuilder(seed)
    rng, rows = g.random, int(g.random.choice([0, 1, 3, 700]))
    words = g.fed(rng.choice(np.array(["a", "b", "é"], object), (rows, 2)), ("n", 2))
    values = [
        (g.fed(np.asfortranarray(rng.choice(AWKWARD, (rows, width))), ("n", width)), width) for width in (1, 5)
    ]
    values.append((words.OneHotEncoder(cats_strings=["é", "a"], domain=ML).Flatten(), 4))
    for _ in range(10):
        (a, left), (b, right) = (values[each] for each in rng.integers(len(values), size=2))
        values.append((a.Concat(b, axis=-1), left + right) if rng.random() < 0.3 else grown(g, a, left))
    Checked(g, [value for value, _ in values[-5:]], exact=True)


def test_column_transformer_is_one_step():
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(50, 5)).astype(np.float32)
    x[::7, 0] = np.nan
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = make_column_transformer((numbers, [0, 3]), (preprocessing.OneHotEncoder(), [1, 2, 4]))
    pipeline = make_pipeline(columns, linear_model.LogisticRegression()).fit(x, x[:, 1] > 1)
    model = ki.load(to_onnx(columns, x[:1]))
    assert kernels(model) == ["columns"]
    np.testing.assert_allclose(model.predict({"X": x})[model.outputs[0].name], pipeline[0].transform(x), atol=1e-6)
    x[9, 4] = 17
    with pytest.raises(ki.ExecutionError, match=r"17\.0 is not one of the categories"):
        model.predict({"X": x})


def test_columns_of_different_lengths_are_refused():
    g = MLBuilder()
    joined = g.input("n", 1).Concat(g.input("m", 1), axis=1).Imputer(imputed_value_floats=[1.0], domain=ML)
    model = ki.load(g.model(joined))
    assert kernels(model) == ["columns"]
    with pytest.raises(ki.ExecutionError, match="number of rows"):
        model.predict(g.feed())


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("width", [1, 3, 8, 75])
def test_normalizer(norm, width):
    g = MLBuilder(width)
    x = g.weight(40, width) * np.float32([0, 1e-30, 1, 1e30] * 10)[:, None]
    x[:11, -1] = AWKWARD
    assert kernels(Checked(g, g.fed(x).Normalizer(norm=norm, domain=ML)).model) == ["row norm"]


@pytest.mark.parametrize("op", ["ReduceSumSquare", "ReduceLogSumExp"])
@pytest.mark.parametrize(("shape", "keepdims"), [((9,), 0), ((300, 1), 1), ((300, 2), 0), ((7, 9, 19), 1)])
def test_short_reductions(op, shape, keepdims):
    g = Builder()
    x = g.random.choice(AWKWARD[[0, 1, 2, 4, 5, 7, 10]], shape, p=[0.04, *[0.19] * 5, 0.01])
    assert kernels(Checked(g, g.node(op, g.fed(x), [-1], keepdims=keepdims)).model) == ["reduction"]


@pytest.mark.parametrize("labels", [np.int32([7, 5, 6]), np.array(["x", "y", "z"], object)], ids=str)
def test_label_of_the_best_class_is_one_gather(labels):
    g = MLBuilder()
    picked = g.node("ArrayFeatureExtractor", labels, g.input("n", 3).ArgMax(axis=1), domain=ML)
    flat = picked.Reshape([-1]) if labels.dtype.hasobject else picked.to(np.float32).Reshape([-1]).to(np.int64)
    model, feed = ki.load(g.model(flat)), g.feed()
    assert [step.op for step in model.plan()] == ["ArgMax", "Gather"]
    np.testing.assert_array_equal(*model.predict(feed).values(), labels[feed["v0"].argmax(1)])


def test_a_cast_of_labels_keeps_its_attributes():
    g = Builder()
    picked = g.constant([1e9, 2.0]).Gather(g.fed([[1.0, 0.0], [0.0, 1.0]]).ArgMax(axis=1, keepdims=0))
    (labels,) = Checked(g, picked.Cast(to=TensorProto.FLOAT8E5M2, saturate=0).to(np.float32)).results
    assert labels.tolist() == [np.inf, 2]


def test_the_probabilities_of_a_row_with_nan_do_not_depend_on_other_rows():
    g = MLBuilder()
    outputs = g.fed([[np.nan, 1.0], [0.5, 2.0]], ("n", 2)).SVMClassifier(
        classlabels_ints=[1, 2, 3], vectors_per_class=[1, 1, 1], support_vectors=g.weight(6).tolist(),
        coefficients=g.weight(6).tolist(), rho=[0.1, 0.2, 0.3], prob_a=[-1.0, -2.0, -1.0], prob_b=[0.1, 0.2, 0.0],
        domain=ML, outputs=2,
    )  # fmt: skip
    model = Checked(g, outputs)
    np.testing.assert_array_equal(model.run({"v0": np.float32([[np.nan, 1]])})[1], model.results[1][:1])


@pytest.mark.parametrize("seed", range(20))
def test_n_grams(seed):
    g = MLBuilder(seed)
    rng, words = g.random, np.array(list("abcde"), object) if seed % 2 else np.arange(-1, 4)
    pool = words[rng.integers(4, size=3 + 2 * 8 + 3 * 12)].tolist()
    scores = g.fed(words[rng.integers(5, size=[(30,), (4, 9), (2, 0), (3, 2)][seed // 2 % 4])]).TfIdfVectorizer(
        mode=str(rng.choice(["TF", "IDF", "TFIDF"])),
        min_gram_length=int(rng.integers(1, 3)),
        max_gram_length=int(rng.integers(2, 5)),
        max_skip_count=int(rng.choice([0, 2, 2**62])),
        ngram_counts=[0, 3, 19],
        ngram_indexes=rng.integers(20, size=23).tolist(),
        weights=rng.random(23).tolist(),
        **{"pool_strings" if seed % 2 else "pool_int64s": pool},
    )
    assert kernels(Checked(g, scores).model) == ["n-gram search"]


@pytest.mark.parametrize("width", [256, 301])
def test_few_results_of_many_features(width):
    g = MLBuilder()
    scores = g.input("n", width).LinearRegressor(
        coefficients=g.weight(3 * width).tolist(), intercepts=[1.0, 2.0, 3.0], targets=3, domain=ML
    )
    model = Checked(g, scores)
    model.run(n=100)
    assert kernels(model.model) == ["dot products"]


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")
@pytest.mark.parametrize("classes", [5, 14])
def test_probabilities_of_many_classes(classes):
    y = np.arange(20 * classes) % classes
    x = (np.random.default_rng(0).normal(size=(len(y), 3)) + y[:, None]).astype(np.float32)
    estimator = svm.SVC(probability=True, random_state=0).fit(x, y)
    proto = to_onnx(estimator, x[:1], options={"zipmap": False})
    for device in ("cpu", "numpy"):
        labels, chances = ki.load(proto, device=device).predict({"X": x}).values()
        np.testing.assert_array_equal(labels, estimator.predict(x))
        np.testing.assert_allclose(chances, estimator.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize(("shape", "axis", "index"), [(("n",), 0, -1), (("b", "n", 3), 1, 0), (("b", 3), -1, 2)])
def test_gather_of_one_index_is_a_view(shape, axis, index):
    model = checked(lambda g: g.input(*shape).Gather(index, axis=axis), exact=True)
    assert kernels(model.model) == ["view"]
    assert model.results[0].flags.carray


def test_one_index_out_of_range_is_named():
    model = checked(lambda g: g.input("n", 2).Gather(4))
    with pytest.raises(ki.KInferenceError, match="index 4"):
        model.run(n=4)


def test_question_marks_are_not_one_size():
    g = Builder()
    model = ki.load(g.model(g.input("?", "?").Relu()))
    assert model.inputs[0].shape == (None, None)
    assert model.predict({"v0": np.ones((2, 3), np.float32)})["v1"].shape == (2, 3)
    assert not model._other_plans


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("StringNormalizer", 1, {"locale": "tr_TR"}, "locale"),
        ("QAttention", 5, {"domain": "com.microsoft", "num_heads": 1, "do_rotary": 1}, "do_rotary"),
        ("MatMulNBits", 3, {"domain": "com.microsoft", "K": 16, "N": 1, "block_size": 16, "bits": 3}, "3 bits"),
        ("MatMulNBits", 5, {"domain": "com.microsoft", "K": 16, "N": 1, "block_size": 16}, "g_idx"),
    ],
)
def test_unsupported_attributes_are_refused_at_load(op, inputs, attributes, message, device):
    g = Builder()
    result = g.node(op, *(g.input(1, ranked=False) for _ in range(inputs)), **attributes)
    with pytest.raises(ki.UnsupportedError, match=message):
        ki.load(g.model(result), device=device)
