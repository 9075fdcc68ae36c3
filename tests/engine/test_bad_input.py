"""Each mistake gets an error that names it, and the model stays usable."""

import numpy as np
import pytest
from engine.models import FIXTURES, VOCABULARY, assert_equal, parse, text_feed

import kinference as ki

BERT = FIXTURES / "bert" / "model.onnx"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 435755864\n"


@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "(?i)no such file|does not exist"),
        (b"", "empty"),
        (POINTER, "Git LFS pointer"),
        (b"Some notes on the model.\n", "not .*ONNX"),
        (BERT.read_bytes()[:100_000], "truncated"),
    ],
    ids=["missing", "empty", "pointer", "text", "truncated"],
)
def test_a_bad_file(tmp_path, device, content, cause):
    path = tmp_path / "bad.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ki.ModelError, match=r"bad\.onnx") as caught:
        ki.load(path, device)
    assert caught.match(cause) and "\n" not in str(caught.value)


def test_missing_external_data(tmp_path, device):
    (tmp_path / "model.onnx").write_bytes((FIXTURES / "bert-dynamo" / "model.onnx").read_bytes())
    with pytest.raises(ki.ModelError, match=r"model\.onnx\.data"):
        ki.load(tmp_path, device)


def test_all_unsupported_operators_are_listed_at_load(device):
    model = parse("""unknown (bool c, float[2] x) => (float[2] y) {
        a = custom.First (x)
        b = Second (a)
        y = If (c) <then_branch = yes () => (float[2] t) { t = custom.Third (b) },
                    else_branch = no () => (float[2] e) { e = Neg (b) }>
    }""")
    with pytest.raises(ki.UnsupportedError, match=r"Second.*custom\.First.*custom\.Third"):
        ki.load(model, device)


def test_a_new_ir_version_with_old_operators_runs(device):
    model = parse("negate (float[1] x) => (float[1] y) { y = Neg (x) }")
    model.ir_version = 99
    assert_equal(ki.load(model, device).predict({"x": [2]}), {"y": np.float32([-2])})


@pytest.mark.parametrize(
    "options, message",
    [
        ({"device": "tpu"}, "'tpu'.*cpu"),
        ({"device": None}, "device None"),
        ({"precision": "float8"}, "'float8'.*float32"),
        ({"threads": 0}, "threads.* 0"),
        ({"threads": 1.5}, "threads.* 1.5"),
        ({"threads": True}, "threads.* True"),
    ],
)
def test_a_bad_option(options, message):
    with pytest.raises(ki.InputError, match=message):
        ki.load(BERT, **options)


def with_ids(ids):
    return lambda feed: {**feed, "input_ids": ids}


def of_length(tokens):
    return lambda feed: {name: np.ones((1, tokens), np.int64) for name in feed}


BAD_FEEDS = {
    "no dict": (lambda feed: list(feed.values()), ki.InputError, "dict.*list"),
    "unknown name": (lambda feed: {**feed, "ids": [[1]]}, ki.InputError, "'ids'.*'input_ids'"),
    "misspelled name": (lambda feed: {k.upper(): v for k, v in feed.items()}, ki.InputError, "'INPUT_IDS'"),
    "missing name": (lambda feed: {"input_ids": [[1]]}, ki.InputError, "'attention_mask', 'token_type_ids'"),
    "floats": (with_ids(np.ones((1, 3))), ki.InputError, "'input_ids'.*int64.*float64"),
    "strings": (with_ids([["a", "b", "c"]]), ki.InputError, "'input_ids'.*int64"),
    "none": (with_ids(None), ki.InputError, "'input_ids'.*None"),
    "ragged": (with_ids([[1, 2], [3]]), ki.InputError, "'input_ids'"),
    "rank": (with_ids([1, 2, 3]), ki.InputError, r"'input_ids'.*rank 2.*\[3\]"),
    "unequal lengths": (with_ids([[1, 2]]), ki.InputError, "2 in input 'input_ids' but 3 in input"),
    "index": (with_ids([[1, VOCABULARY, 3]]), ki.ExecutionError, f"Gather.*word_embeddings.*{VOCABULARY}"),
    "negative index": (with_ids([[1, -999, 3]]), ki.ExecutionError, "Gather.*word_embeddings.*-999"),
    "too long": (of_length(65), ki.KInferenceError, "65"),
}


@pytest.mark.parametrize("mistake", BAD_FEEDS)
def test_a_bad_feed(rng, device, mistake):
    spoil, error, message = BAD_FEEDS[mistake]
    model = ki.load(BERT, device)
    feed = text_feed(model, rng, np.ones((1, 3)))
    before = model.predict(feed)
    with pytest.raises(error, match=message):
        model.predict(spoil(feed))
    assert_equal(model.predict(feed), before)


@pytest.mark.parametrize("name", ["gpt2", "gpt2-merged", "smollm2"])
def test_a_bad_past(rng, device, name):
    model = ki.load(FIXTURES / name, device)
    feed = text_feed(model, rng, np.ones((2, 6)), past=4)
    before, key = model.predict(feed), "past_key_values.1.key"
    for spoiled, message in [
        ({key: feed[key][..., :7]}, f"'{key}'.*size 8 on axis 3"),
        ({key: feed[key][:, :, :3]}, f"3 in input '{key}'"),
        ({key: feed[key][:1]}, f"1 in input '{key}'"),
        ({"attention_mask": feed["attention_mask"][:, :3]}, "3 in input 'attention_mask'"),
    ]:
        with pytest.raises(ki.InputError, match=message):
            model.predict({**feed, **spoiled})
    assert_equal(model.predict(feed), before)


@pytest.mark.parametrize("outputs, message", [(["z"], "'z'.*'y'"), ([0], "output 0"), (3, "list of names")])
def test_a_bad_output_name(device, outputs, message):
    model = ki.load(parse("negate (float[1] x) => (float[1] y) { y = Neg (x) }"), device)
    with pytest.raises(ki.InputError, match=message):
        model.predict({"x": [1]}, outputs)


def test_a_failing_node_is_named_with_its_shapes_and_types(device):
    proto = parse("product (float[a, b] x, float[c, d] w) => (float[a, d] y) { y = MatMul (x, w) }")
    proto.graph.node[0].name = "projection"
    with pytest.raises(ki.ExecutionError, match=r"projection.*float32\[2, 3\], float32\[4, 5\]"):
        ki.load(proto, device).predict({"x": np.ones((2, 3)), "w": np.ones((4, 5))})
