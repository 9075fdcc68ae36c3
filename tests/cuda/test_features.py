"""What is built on models works on the GPU too. A machine with one may lack the packages of some tests."""

import numpy as np
import pytest
from engine.models import FIXTURES, assert_close, assert_equal, parse
from text.encoder_folders import TEXTS, tagger_folder

import kinference as ki
from kinference.text import Tagger


@pytest.mark.parametrize(
    "layer",
    [
        "c = QLinearConv <pads = [1, 1, 1, 1]> (q, s, z, w, ws, wz, s, z)\n r = DequantizeLinear (c, s, z)",
        "c = ConvInteger (q, w, z, wz)\n f = Cast <to = 1> (c)\n r = Mul (f, s)",
        "d = DequantizeLinear (q, s, z)\n v = DequantizeLinear (w, ws, wz)\n c = Conv (d, v)\n"
        "e = QuantizeLinear (c, s, z)\n r = DequantizeLinear (e, s, z)",
    ],
    ids=["QLinearConv", "ConvInteger", "QDQ"],
)
def test_quantized_convolutions(gpu, layer):
    rng = np.random.default_rng(0)
    text = f"""g (float[n, 4, 6, 6] x) => (float[n, 3, ?, ?] y) {{
        q = QuantizeLinear (x, s, z)\n {layer}\n y = MaxPool <kernel_shape = [2, 2]> (r) }}"""
    grids = {"s": np.float32(1 / 16), "z": np.uint8(120), "ws": np.float32(1 / 256), "wz": np.int8(0)}
    source = parse(text, w=rng.integers(-99, 99, (3, 4, 3, 3), np.int8), **grids)
    model, reference = ki.load(source, "cuda"), ki.load(source, "numpy")
    for _ in range(3):
        feed = {"x": rng.standard_normal((2, 4, 6, 6), np.float32)}
        assert_equal(model.predict(feed), reference.predict(feed))
    assert not model._replays.failures


@pytest.mark.parametrize("trees", [False, True])
def test_converted_pipelines(gpu, trees):
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    from sklearn import ensemble, impute, linear_model, preprocessing
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline

    last = ensemble.RandomForestClassifier(3, random_state=0) if trees else linear_model.LogisticRegression()
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(60, 2)), rng.integers(3, size=60)]).astype(np.float32)
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = make_column_transformer((numbers, [0, 1]), (preprocessing.OneHotEncoder(), [2]))
    pipeline = make_pipeline(columns, last).fit(x, np.where(x[:, 0] > 0, "up", "down"))
    model = ki.load(to_onnx(pipeline, x[:1]), "cuda")
    for rows in np.split(x, 3):
        labels, scores = model.predict({"X": rows}).values()
        assert labels.tolist() == pipeline.predict(rows).tolist()
        assert [row["up"] for row in scores] == pytest.approx(pipeline.predict_proba(rows)[:, 1], abs=1e-5)


def test_tagger(quick_gpu, tmp_path):
    folder = tagger_folder(tmp_path)
    found, wanted = (Tagger(folder, device).tag(TEXTS) for device in ("cuda", "cpu"))
    assert any(wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours == [each._replace(score=pytest.approx(each.score, abs=2e-5)) for each in theirs]


def test_serving(gpu):
    serving = pytest.importorskip("serve.servers").serving
    gpt2, bert = FIXTURES / "text" / "gpt2", FIXTURES / "bert" / "model.onnx"
    feed = {info.name: np.ones((1, 3), np.int64) for info in ki.load(bert).inputs}
    tensors = [{"name": name, "datatype": "INT64", "shape": [1, 3], "data": [1, 1, 1]} for name in feed]
    prompt = {"model": "gpt2", "prompt": "The", "max_tokens": 3, "temperature": 0}
    texts = []
    for device in ("cpu", "cuda"):
        with serving({"gpt2": gpt2, "bert": bert}, loading={"device": device}) as server:
            texts.append(server.call("/v1/completions", prompt).json["choices"][0]["text"])
            for _ in range(3):
                outputs = server.call("/v2/models/bert/infer", {"inputs": tensors}).json["outputs"]
                results = {each["name"]: np.float32(each["data"]).reshape(each["shape"]) for each in outputs}
                assert_close(results, ki.load(bert).predict(feed))
    assert texts[0] and texts[0] == texts[1]
