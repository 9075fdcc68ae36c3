import numpy as np
import pytest

from kinference.cli.feeds import complete_feed, token_feed
from kinference.cli.sizes import evaluate, symbols
from kinference.errors import InputError
from kinference.graph.signature import ValueInfo


def tensor(name, dtype, *shape):
    return ValueInfo(name, np.dtype(dtype), shape)


def decoder(mask_axis="past_sequence_length + sequence_length"):
    return [
        tensor("input_ids", "int64", "batch_size", "sequence_length"),
        tensor("position_ids", "int64", "batch_size", "sequence_length"),
        tensor("past_key_values.0.key", "float32", "batch_size", 4, "past_sequence_length", 8),
        tensor("attention_mask", "int32", "batch_size", mask_axis),
        tensor("token_type_ids", "int64", "batch_size", "sequence_length"),
        tensor("use_cache_branch", "bool", 1),
    ]


def test_padding_takes_no_position_and_the_past_is_empty():
    feed = complete_feed(decoder(), token_feed(decoder(), [[5, 6, 7], [8]], pad_left=True))
    assert feed["input_ids"].tolist() == [[5, 6, 7], [0, 0, 8]]
    assert feed["attention_mask"].tolist() == [[1, 1, 1], [0, 0, 1]]
    assert feed["position_ids"].tolist() == [[0, 1, 2], [0, 0, 0]]
    assert feed["token_type_ids"].tolist() == [[0, 0, 0], [0, 0, 0]]
    assert feed["past_key_values.0.key"].shape == (2, 4, 0, 8)
    assert feed["use_cache_branch"].tolist() == [False]
    assert all(feed[info.name].dtype == info.dtype for info in decoder())


@pytest.mark.parametrize("mask_axis", ["past_sequence_length + sequence_length", "sequence_length", None])
def test_the_mask_covers_the_past_however_it_is_declared(mask_axis):
    feed = complete_feed(
        decoder(mask_axis), {}, generate=True, dims={"past_sequence_length": 5}, batch=3, tokens=2
    )
    assert feed["attention_mask"].tolist() == [[1] * 7] * 3
    assert feed["position_ids"].tolist() == [[5, 6]] * 3
    assert feed["use_cache_branch"].tolist() == [True]
    assert set(feed["input_ids"].flat) <= {0, 1}


def test_generated_inputs_follow_the_given_ones():
    inputs = [tensor("x", "float32", "n", "m"), tensor("y", "float16", "2*n + 1", "m", "odd name")]
    given = {"x": np.zeros((3, 5))}
    feed = complete_feed(inputs, given, generate=True, dims={"odd name": 2})
    assert (feed["y"].shape, feed["y"].dtype) == ((7, 5, 2), np.float16)
    assert list(given) == ["x"]


def test_images_get_a_usual_size():
    feed = complete_feed([tensor("pixels", "float32", None, "c", "height", -1)], {}, generate=True)
    assert feed["pixels"].shape == (1, 3, 224, 224)


def test_data_is_made_up_only_on_request():
    assert complete_feed([tensor("x", "float32", 2)], {}) == {}


def test_an_unknown_axis_is_named_beside_the_known_ones():
    with pytest.raises(InputError, match=r"'seq'.*batch_size, past_sequence_length, sequence_length"):
        complete_feed(decoder(), {}, generate=True, dims={"seq": 3})


def test_padding_needs_a_mask():
    with pytest.raises(InputError, match="no attention_mask"):
        token_feed(decoder()[:1], [[1, 2], [3]])


def test_axes_are_arithmetic_or_labels():
    assert evaluate("(a + 1) * b // 2 - 1", {"a": 2, "b": 4}) == 5
    assert symbols("print(a)") == {"print(a)"}
    with pytest.raises(InputError, match="comes to -1"):
        evaluate("a - 3", {"a": 2})
