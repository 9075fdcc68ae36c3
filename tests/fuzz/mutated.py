"""Mutated graphs and feeds must give a result or a KInferenceError: `python -m fuzz.mutated`."""

import sys
import zlib
from collections import defaultdict
from functools import lru_cache

import onnx
from fuzz.harness import Case, Fuzzer, Overdue, main
from fuzz.layers import between, valid_case
from fuzz.mutations import damage_feed, damage_model
from onnx import numpy_helper
from ops.examples import EXAMPLES
from optimize.building import Builder
from optimize.growing import chance, pick

import kinference as ki

MUTANTS = 8  # of one graph, since making it costs more than running it
CALLS = defaultdict(list)
for call in EXAMPLES:
    CALLS[call.node.op].append(call)


def example_case(g):
    """An example of the operators' tests, with some inputs as constants."""
    call = pick(g, CALLS[pick(g, list(CALLS))])
    model, feed = call.model(), call.feed
    for info in list(model.graph.input)[1:]:
        if chance(g, 0.7):
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(info.name), info.name))
            model.graph.input.remove(info)
    return Case(model.SerializeToString(), feed)


@lru_cache(maxsize=1)
def original(*seed):
    g = Builder([*seed, 1])
    return valid_case(seed) if chance(g, 0.6) else example_case(g)


def mutated_case(seed):
    g, case = Builder([*seed, 2]), original(seed[0], seed[1] // MUTANTS)
    model, feed = onnx.load_from_string(case.model), dict(case.feed)
    for _ in range(pick(g, [1, 1, between(g, 2, 4)])):
        if feed and chance(g, 0.3):
            damage_feed(g, model, feed)
        else:
            damage_model(g, model)
    return Case(model.SerializeToString(), feed)


SETTINGS = [{}] * 5 + [{"precision": "int16"}, {"precision": "int8"}, {"device": "numpy"}]


def check(case):
    try:
        model = ki.load(case.model, threads=1, **SETTINGS[zlib.crc32(case.model) % len(SETTINGS)])
    except ki.KInferenceError:
        return "refused at load"
    try:
        model.predict(case.feed)
    except ki.KInferenceError:
        return "refused at run"
    except Overdue:
        if "Loop" not in model.operator_counts:
            raise
        return "an endless Loop, which yielded"
    return "ran"


if __name__ == "__main__":
    sys.exit(main(Fuzzer(check, mutated_case), __doc__))
