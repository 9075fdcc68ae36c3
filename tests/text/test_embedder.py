import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from text.encoder_folders import (
    EMBEDDERS,
    FIXTURES,
    LONG_TEXT,
    NORMALIZE,
    PROMPTS,
    TEXTS,
    dense,
    embedder_folder,
    export_folder,
    pooling,
    tagger_folder,
    write_json,
    write_tensors,
)

import kinference as ki
from kinference.loading.safetensors import read_floats
from kinference.text import Embedder, encoders

REFERENCES = json.loads(Path(__file__).with_name("encoder_references.json").read_bytes())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return embedder_folder(tmp_path_factory.mktemp("embedder"), [pooling(), NORMALIZE])


@pytest.fixture(scope="module")
def embedder(folder):
    return Embedder(folder)


def assert_close(found, wanted, tolerance=2e-5):
    assert found.dtype == np.float32 and found.shape == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)


def extend_model(folder, nodes, **constants):
    """These nodes make the output from what it was before, which is now `hidden`."""
    model = onnx.load(folder / "model.onnx")
    (last,) = (node for node in model.graph.node if "last_hidden_state" in node.output)
    last.output[0] = "hidden"
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    onnx.save(model, folder / "model.onnx")


def random_sequences(rng, count, longest=64):
    return [rng.integers(160, size=rng.integers(1, longest + 1)).tolist() for _ in range(count)]


@pytest.mark.parametrize(("name", "device"), [*((name, "cpu") for name in EMBEDDERS), ("mean", "numpy")])
def test_matches_sentence_transformers(tmp_path, name, device):
    embedder = Embedder(embedder_folder(tmp_path, **EMBEDDERS[name]), device=device)
    assert (embedder.fallback_reason is None) == (device == "cpu")
    assert embedder.dimension == len(REFERENCES[name][0])
    assert_close(embedder.embed([*TEXTS, LONG_TEXT], truncate=True), REFERENCES[name])


def test_on_a_gpu(gpu, tmp_path):
    embedder = Embedder(embedder_folder(tmp_path, **EMBEDDERS["mean"]), device="cuda")
    assert embedder.fallback_reason is None
    assert_close(embedder.embed(TEXTS[:3]), REFERENCES["mean"][:3])


def test_the_files_of_newer_versions(tmp_path):
    modality = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
    transformer = {"transformer_task": "feature-extraction", "modality_config": modality}
    names = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
    modules = [("Pooling", {"embedding_dimension": 32, "pooling_mode": "mean"}), ("Normalize", names)]
    model = {"model_type": "SentenceTransformer", "similarity_fn_name": "cosine", "default_prompt_name": None}
    embedder_folder(tmp_path, modules, transformer, model, {"model_max_length": 24})
    listed = (tmp_path / "modules.json").read_text()
    (tmp_path / "modules.json").write_text(listed.replace(".models.", ".base.modules.some."))
    assert_close(Embedder(tmp_path).embed([*TEXTS, LONG_TEXT], truncate=True), REFERENCES["mean"])


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_a_text_does_not_depend_on_its_batch_and_nothing_is_padded(folder, device, monkeypatch):
    rng = np.random.default_rng(0)
    embedder, sequences = (
        Embedder(folder, device=device),
        random_sequences(rng, 30, 9 if device == "numpy" else 64),
    )
    alone = np.concatenate([embedder.embed_tokens([sequence]) for sequence in sequences])
    kind, counts = encoders._Packed if device == "cpu" else encoders._Exported, []
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda self, batch: counts.append(len(rows := run(self, batch))) or rows)
    for batch_tokens in (None, 70):
        counts.clear()
        assert_close(embedder.embed_tokens(sequences, batch_tokens=batch_tokens), alone, 1e-6)
        assert sum(counts) == sum(map(len, sequences)) and len(counts) < len(sequences)
    assert max(counts) <= 70


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_the_encoder_of_a_translator(name):
    rng = np.random.default_rng(0)
    packed, plain = (Embedder(FIXTURES / "text" / name, "mean", device) for device in ("cpu", "numpy"))
    sequences = random_sequences(rng, 6)
    assert packed.fallback_reason is None
    assert_close(packed.embed_tokens(sequences), plain.embed_tokens(sequences), 1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("int16", 1e-3), ("int8", 1e-1)])
def test_lower_precisions(folder, embedder, precision, tolerance):
    assert_close(Embedder(folder, precision=precision).embed(TEXTS), embedder.embed(TEXTS), tolerance)


def test_a_dynamically_quantized_model_takes_each_text_alone(tmp_path, embedder):
    rng = np.random.default_rng(0)
    parts = ["bytes", "scale", "zero"]
    nodes = [("DynamicQuantizeLinear", ["hidden"], parts), ("DequantizeLinear", parts, ["last_hidden_state"])]
    extend_model(embedder_folder(tmp_path, [pooling()]), [helper.make_node(*node) for node in nodes])
    quantized, sequences = Embedder(tmp_path), rng.integers(160, size=(8, 5))
    assert quantized.mixes_rows and not embedder.mixes_rows
    alone = np.concatenate([quantized.embed_tokens([sequence]) for sequence in sequences])
    assert np.array_equal(quantized.embed_tokens(sequences), alone)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("attributes", [{}, {"reverse": 1}, {"exclusive": 1}])
def test_positions_that_count_the_tokens_other_than_padding(tmp_path, quick_gpu, attributes, device):
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Equal", ["input_ids", "one"], ["padding"]),
        helper.make_node("Not", ["padding"], ["counts"]),
        helper.make_node("Cast", ["counts"], ["ones"], to=onnx.TensorProto.INT32),
        helper.make_node("CumSum", ["ones", "one"], ["positions"], **attributes),
        helper.make_node("Gather", ["table", "positions"], ["rows"]),
        helper.make_node("Add", ["hidden", "rows"], ["last_hidden_state"]),
    ]
    extend_model(embedder_folder(tmp_path, [pooling()]), nodes, one=1, table=rng.random((9, 32), np.float32))
    embedder = Embedder(tmp_path, device=device)
    sequences = [rng.integers(4, size=length) for length in (3, 8, 1, 5, 5)]
    assert (embedder.fallback_reason is None) == (not attributes)
    assert_close(embedder.embed_tokens(sequences), Embedder(tmp_path, device="numpy").embed_tokens(sequences))


def test_arguments_replace_the_files(tmp_path, folder):
    first = np.array(REFERENCES["cls"][:4])
    assert_close(Embedder(folder, "cls", normalize=False).embed(TEXTS[:4]), first)
    assert_close(Embedder(folder, "cls").embed(TEXTS[:4]), first / np.linalg.norm(first, axis=1, keepdims=True))
    with pytest.raises(ki.ModelError, match="Name the pooling"):
        Embedder(export_folder(tmp_path, "bert"))
    bare = Embedder(tmp_path, "mean", normalize=True, max_length=24)
    assert_close(bare.embed([*TEXTS, LONG_TEXT], truncate=True), REFERENCES["mean"])


def test_prompts(tmp_path, embedder):
    prompted = Embedder(embedder_folder(tmp_path, [pooling(), NORMALIZE], model=PROMPTS))
    assert prompted.prompts == PROMPTS["prompts"]
    for choice, prefix in [({}, "a cat: "), ({"prompt_name": "document"}, "the "), ({"prompt": ""}, "")]:
        assert np.array_equal(prompted.embed(["dog"], **choice), embedder.embed([prefix + "dog"]))
    with pytest.raises(ki.InputError, match="no prompt 'passage'; it has query, document"):
        prompted.embed(["dog"], prompt_name="passage")


def test_lowercasing(tmp_path):
    shutil.copytree(FIXTURES / "text" / "bart", tmp_path, dirs_exist_ok=True)
    cased = Embedder(tmp_path, "mean")
    write_json(tmp_path / "sentence_bert_config.json", {"do_lower_case": True})
    assert (
        Embedder(tmp_path, "mean").tokenize(["The Cat"])
        == cased.tokenize(["the cat"])
        != cased.tokenize(["The Cat"])
    )


def test_cutting_is_asked_for_or_reported(embedder):
    (tokens,) = embedder.tokenize([LONG_TEXT])
    whole = list(tokens)
    assert len(tokens) > embedder.max_length == 64
    with pytest.warns(UserWarning, match="text 2 was cut to 64 tokens"):
        vectors = embedder.embed(["a", LONG_TEXT])
    assert_close(embedder.embed_tokens([tokens], truncate=True), vectors[1:])
    assert_close(embedder.embed_tokens([tokens[:63] + tokens[-1:]]), vectors[1:])
    assert tokens == whole
    with pytest.raises(ki.InputError, match=f"text 2: it has {len(tokens)} tokens, and the limit is 64"):
        embedder.embed(["a", LONG_TEXT], truncate=False)


def test_progress_and_no_texts(embedder):
    calls = []
    assert embedder.embed(iter(TEXTS), progress=lambda: calls.append(1)).shape == (len(calls), 32) == (5, 32)
    assert_close(embedder.embed([]), np.empty((0, 32)))


def test_a_pickle_keeps_the_arguments(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    original = Embedder(folder.name, ["max", "cls"], precision="int16", threads=1, normalize=False, max_length=40)
    data = pickle.dumps(original)
    monkeypatch.chdir(folder)
    copy = pickle.loads(data)
    assert (copy.threads, copy.max_length, copy.dimension) == (1, 40, 64)
    assert np.array_equal(copy.embed(TEXTS), original.embed(TEXTS))


@pytest.mark.parametrize("precision", ki.PRECISIONS)
def test_threads_take_whole_batches_and_change_no_bit(folder, precision):
    sequences = random_sequences(np.random.default_rng(0), 200)
    one, two = (Embedder(folder, precision=precision, threads=threads) for threads in (1, 2))
    before, counts = threading.active_count(), set()
    vectors = two.embed_tokens(sequences, progress=lambda: counts.add(threading.active_count()))
    assert np.array_equal(vectors, one.embed_tokens(sequences))
    assert (max(counts) > before) == (two.threads > 1) and threading.active_count() == before
    with pytest.raises(ZeroDivisionError):
        two.embed_tokens(sequences, progress=lambda: 1 / 0)
    assert threading.active_count() == before


def test_threads_share_one(tmp_path):
    """T5's table of position biases grows meanwhile."""
    rng = np.random.default_rng(0)
    shutil.copytree(FIXTURES / "text" / "t5", tmp_path, dirs_exist_ok=True)
    write_json(tmp_path / "config.json", {})
    embedder, jobs = Embedder(tmp_path, "mean"), [random_sequences(rng, 2, 20 * n) for n in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(embedder.embed_tokens, jobs))
    for job, result in zip(jobs, results):
        assert np.array_equal(embedder.embed_tokens(job), result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.embed("text"), "must be a list of strings, not str"),
        (lambda e: e.embed(["a", None]), "text 2: expected a string, not NoneType"),
        (lambda e: e.embed(["\ud800"]), "text 1: .* not valid UTF-8"),
        (lambda e: e.embed(["a"], batch_tokens=0), "batch_tokens must be a positive integer"),
        (lambda e: e.embed(["a"], truncate="no"), "truncate must be True, False or None"),
        (lambda e: e.embed(["a"], "b", "c"), "not both"),
        (lambda e: e.embed_tokens([[1], [160]]), "text 2: token ids must be from 0 to 159"),
        (lambda e: e.embed_tokens([[-1]]), "token ids must be from 0"),
        (lambda e: e.embed_tokens([[1.0]]), "expected a list of token ids"),
        (lambda e: e.embed_tokens([1, 2]), "expected a list of token ids"),
        (lambda e: e.embed_tokens([[]]), "text 1: it has no tokens"),
    ],
)
def test_bad_calls(embedder, call, message):
    with pytest.raises(ki.InputError, match=message) as caught:
        call(embedder)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"pooling": "sum"}, "unknown pooling"), ({"max_length": 65}, "only 64"), ({"max_length": 2}, "no room")],
)
def test_bad_arguments(folder, arguments, message):
    with pytest.raises(ki.InputError, match=message):
        Embedder(folder, **arguments)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules": [pooling(), ("LayerNorm", {"dimension": 32})]}, "module 2 in modules.json is LayerNorm"),
        ({"modules": [dense(32, 4, "Tanh"), pooling()]}, "module 1 in modules.json is Dense"),
        ({"modules": [pooling(pooling_mode="median")]}, "sets pooling_mode to 'median'"),
        ({"modules": [pooling(pooling_mode_attention=True)]}, "sets pooling_mode_attention"),
        ({"modules": [pooling(), dense(32, 4, "Mish")]}, "sets activation_function"),
        ({"modules": [pooling(), ("Dense", dense(32, 4, "Tanh")[1] | {"use_residual": True})]}, "use_residual"),
        ({"modules": [pooling(), ("Normalize", {"module_input_name": "token_embeddings"})]}, "module_input_name"),
        ({"modules": [pooling()], "transformer": {"query_length": 32}}, "sets query_length"),
        ({"modules": [pooling()], "model": {"model_type": "SparseEncoder"}}, "sets model_type"),
        ({"modules": [pooling()], "model": {"default_prompt_name": "query"}}, "sets default_prompt_name"),
    ],
)
def test_what_is_not_implemented_is_refused(tmp_path, files, message):
    with pytest.raises(ki.UnsupportedError, match=message):
        Embedder(embedder_folder(tmp_path, **files), pooling="mean")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("modules.json", "{", "not a list of modules"),
        ("modules.json", '[{"type": "a", "path": "../b"}]', "outside the folder"),
        ("1_Pooling/config.json", None, "is missing"),
        ("2_Dense/model.safetensors", None, "has no 2_Dense/model.safetensors"),
        ("2_Dense/model.safetensors", "too short", "cannot read the weights"),
        ("2_Dense/config.json", '{"in_features": 32, "out_features": 5}', "does not describe the weights"),
        ("tokenizer.json", None, "has no tokenizer.json"),
    ],
)
def test_broken_folders(tmp_path, file, content, message):
    path = embedder_folder(tmp_path, [pooling(), dense(32, 4, "Tanh")]) / file
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(ki.KInferenceError, match=message):
        Embedder(tmp_path)


def test_models_of_other_kinds(tmp_path):
    with pytest.raises(ki.ModelError, match="takes 32 values, but is given 64"):
        Embedder(embedder_folder(tmp_path / "wide", [pooling(), dense(32, 4, "Tanh")]), ["mean", "max"])
    with pytest.raises(ki.ModelError, match="gives logits"):
        Embedder(tagger_folder(tmp_path / "tagger"), "mean")


def test_narrow_weights(tmp_path):
    values = np.array([[1.5, -2], [0.25, 96]], np.float32)
    for dtype, stored in [("F16", values.astype("<f2")), ("BF16", (values.view(np.uint32) >> 16).astype("<u2"))]:
        write_tensors(tmp_path / "weights", {"w": stored}, dtype)
        assert_close(read_floats(tmp_path / "weights")["w"], values, 0)


def test_progress_is_a_function(embedder):
    with pytest.raises(ki.InputError, match=r"progress must be a function.*not bool"):
        embedder.embed(TEXTS, progress=True)
