from collections import Counter

import numpy as np
import pytest

from kinference.text.logits import Logits
from kinference.text.sampling import Sampling
from kinference.text.settings import resolve

CHANCES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])


def draw(count, prompt=(0,), **settings):
    given = {"do_sample": True, "seed": 3, "num_return_sequences": count, **settings}
    search = Sampling(resolve({}, given, 5), list(prompt), len(prompt) + 1, None, list(prompt))
    search.advance(Logits(np.log(CHANCES).astype(np.float32)[None] + 2), 0)
    return search.finished


@pytest.mark.parametrize("top_k", [0, 50, 1000])  # the whole row, the best few, and a sorted row
@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 1e-300}, [0, 1, 0, 0, 0]),
        ({"top_p": 0.75}, [0, 0.4, 0, 0.3, 0.15]),
        ({"top_p": 0.75, "temperature": 0.5}, [0, 0.16, 0, 0.09, 0]),
        ({"top_p": 0.0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.8}, [0, 0.4, 0, 0.3, 0]),
        ({"suppress_tokens": [0, 1]}, [0, 0, 0.05, 0.3, 0.15]),
        ({"forced_bos_token_id": 2}, [0, 0, 1, 0, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(top_k, settings, weights):
    counts = Counter(each.tokens[0] for each in draw(1000, **{"top_k": top_k, **settings}))
    assert set(counts) == set(np.flatnonzero(weights))
    assert [counts[token] / 1000 for token in range(5)] == pytest.approx(weights / np.sum(weights), abs=0.05)


def test_the_seed_and_the_prompt_decide():
    assert draw(50) == draw(50)
    assert draw(50) != draw(50, seed=4)
    assert draw(50) != draw(50, prompt=[1])
    assert draw(50, seed=None) != draw(50, seed=None)


def test_the_score_is_the_log_probability_before_temperature():
    for score, (token,), _ in draw(10, temperature=2.0):
        assert score == pytest.approx(np.log(CHANCES[token]), abs=1e-5)
