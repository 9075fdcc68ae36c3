"""The decoding loop: joining and leaving, reuse of a prefix, interruptions and threads."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kinference import InputError
from kinference.text import Generator
from kinference.text.batch import Batch, SharedDecoder
from kinference.text.decoder import Decoder

FOLDERS = Path(__file__).parents[1] / "fixtures" / "text"
PROMPTS = [list(range(10 + size, 10 + 2 * size)) for size in (3, 17, 1, 9, 30, 9, 4)]
SEARCHES = [{}, {"num_beams": 3}, {"do_sample": True, "seed": 1, "num_return_sequences": 2}]


class Watched(Decoder):
    """Records what a decoder is asked, and can fail once."""

    def __init__(self, decoder):
        self.decoder, self.live, self.groups, self.steps, self.failure = decoder, [], [], [], None

    def begin(self, sources):
        states = self.decoder.begin(sources)
        self.live += states
        self.groups.append(sources)
        return states

    def step(self, moves):
        logits = self.decoder.step(moves)
        self.steps.append([sum(map(len, move.tokens)) for move in moves])
        if self.failure and len(self.steps) == 3:
            raise self.failure
        return logits

    def truncate(self, state, length):
        self.decoder.truncate(state, length)

    def release(self, state):
        self.live = [each for each in self.live if each is not state]
        self.decoder.release(state)


def watched(name):
    generator = Generator(FOLDERS / name, threads=1)
    decoder = Watched(generator.model.decoder)
    generator._shared = SharedDecoder(decoder)
    return generator, decoder


def tokens(results):
    return [[each.tokens for each in result.alternatives] for result in results]


def alone(generator, prompts, **settings):
    return tokens(generator.generate([prompt], reuse=False, **settings)[0] for prompt in prompts)


@pytest.mark.parametrize("name", ["llama", "t5"])
@pytest.mark.parametrize("settings", SEARCHES)
def test_a_result_does_not_depend_on_its_batch(name, settings):
    generator, decoder = watched(name)
    results = generator.generate(PROMPTS, batch_size=3, **settings)
    assert max(map(len, decoder.steps)) == 3
    assert tokens(results) == alone(generator, PROMPTS, **settings)
    assert not decoder.live


def test_requests_join_with_their_own_settings_and_leave_at_once():
    generator, decoder = watched("gpt2")
    settings = [{**search, "max_new_tokens": 6, "min_new_tokens": 6} for search in SEARCHES]
    requests = [generator.request(prompt, **each) for prompt, each in zip(PROMPTS, settings)]
    left = []
    with generator.batch() as batch:
        for step in range(8):
            if step < 3:
                batch.add(requests[step])
            left.append(batch.step())
    assert left == [[]] * 5 + [[request] for request in requests]
    assert [len(step) for step in decoder.steps] == [1, 2, 3, 3, 3, 3, 2, 1]
    for request, prompt, each in zip(requests, PROMPTS, settings):
        assert tokens([request.result()]) == alone(generator, [prompt], **each)


def test_a_cancelled_request_gives_up_its_place():
    generator, decoder = watched("gpt2")
    running, waiting, last = (generator.request(prompt) for prompt in PROMPTS[:3])
    with generator.batch(1) as batch:
        for request in (running, waiting, last):
            batch.add(request)
        batch.step()
        running.cancel()
        waiting.cancel()
        assert batch.step() == [running, waiting]
        assert len(batch) == len(decoder.live) == 1
    assert last.cancelled and not decoder.live
    with pytest.raises(InputError, match="cancelled"):
        running.result()


def test_newcomers_are_admitted_in_groups_longest_first():
    generator, decoder = watched("t5")
    with generator.batch(32) as batch:
        for index in range(40):
            length = 2 + index
            batch.add(generator.request([5, 6], min_new_tokens=length, max_new_tokens=length))
        while batch:
            batch.step()
    assert [len(group) for group in decoder.groups] == [32, 4, 4]
    assert sorted(index for index, _ in generator.as_completed(PROMPTS)) == list(range(len(PROMPTS)))
    assert decoder.groups[-1] == sorted(PROMPTS, key=len, reverse=True)


def test_long_prompts_are_read_in_bounded_steps():
    generator, decoder = watched("llama")
    requests = [generator.request(prompt, num_beams=2, max_new_tokens=4) for prompt in PROMPTS]
    batch = Batch(SharedDecoder(decoder), prefill_tokens=8)
    for request in requests:
        batch.add(request)
    while batch:
        batch.step()
    assert max(sum(step) - 2 * (len(step) - 1) for step in decoder.steps) == 8
    assert tokens(each.result() for each in requests) == alone(generator, PROMPTS, num_beams=2, max_new_tokens=4)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("prompts", [PROMPTS, PROMPTS[:1]])
def test_a_failed_step_releases_everything(failure, prompts):
    generator, decoder = watched("gpt2")
    decoder.failure = failure
    with pytest.raises(failure):
        generator.generate(prompts, batch_size=2, min_new_tokens=5)
    assert not decoder.live
    assert tokens(generator.generate(prompts)) == alone(generator, prompts)


def test_an_abandoned_iteration_releases_everything():
    generator, decoder = watched("t5")
    pieces = generator.stream(PROMPTS[0], min_new_tokens=10, suppress_tokens=[0, 2])
    next(pieces)
    assert len(generator.generate(PROMPTS)) == len(PROMPTS)  # A paused stream blocks nobody.
    assert len(decoder.live) == 1
    del pieces
    assert not decoder.live


def test_threads_share_a_generator():
    generator, decoder = watched("llama")
    jobs = [(prompt, settings) for prompt in PROMPTS for settings in SEARCHES]
    expected = [alone(generator, [prompt], **settings) for prompt, settings in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: tokens(generator.generate([job[0]], **job[1])), jobs)) == expected
    assert len(decoder.live) == 1


@pytest.mark.parametrize("settings", SEARCHES)
def test_a_shared_prefix_is_not_computed_again(settings):
    generator, decoder = watched("llama")
    settings = {**settings, "max_new_tokens": 5, "min_new_tokens": 5}
    first = PROMPTS[1]
    accepted = first + generator.generate(first, **settings)[0].tokens
    several = len(settings) > 2
    for prompt, computed in [
        ([*accepted, 7], 6 if several else 2),
        ([*accepted, 7], 1),
        ([*first[:9], 99, *first[10:]], 8),
        (first[:4], 1),
        ([90, 91], 2),
    ]:
        decoder.steps.clear()
        results = generator.generate(prompt, **settings)
        assert decoder.steps[0] == [computed]
        decoder.steps.clear()
        assert tokens(results) == alone(generator, [prompt], **settings)
        assert decoder.steps[0] == [len(prompt)]


def test_a_closed_stream_leaves_its_prefix_for_the_next_prompt():
    generator, decoder = watched("gpt2")
    pieces = generator.stream(PROMPTS[1], min_new_tokens=20)
    next(pieces)
    pieces.close()
    generator.generate([*PROMPTS[1], 150], max_new_tokens=1)
    assert decoder.steps[-1] == [1]


def test_the_context_moves_in_strides_whatever_came_before():
    generator, decoder = watched("gpt2")
    text = list(range(10, 110))
    for end in range(80, 100):
        decoder.steps.clear()
        results = generator.generate(text[:end], context_tokens=32, max_new_tokens=3)
        kept = generator.request(text[:end], context_tokens=32).tokens
        assert 24 < len(kept) <= 32 and kept == text[end - len(kept) : end]
        assert decoder.steps[0] == [len(kept) if end == 80 or end % 8 == 1 else 1]
        assert tokens(results) == alone(generator, [kept], max_new_tokens=3)
