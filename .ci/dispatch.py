"""Check that this CPU gets the instruction set named as the argument, and that a model runs correctly on it."""

import sys
from pathlib import Path

import numpy as np

import kinference as ki
from kinference.cli.accuracy import relative_error
from kinference.cli.feeds import complete_feed
from kinference.cpu import machine

chosen = machine.instruction_set().value
if chosen != sys.argv[1]:
    sys.exit(f"expected {sys.argv[1]}, but {chosen} was chosen")

source = Path(__file__).parents[1] / "tests/fixtures/bert"
model = ki.load(source)
feed = complete_feed(model.inputs, {"input_ids": np.arange(38).reshape(2, 19)})
results, expected = model.predict(feed), ki.load(source, device="numpy").predict(feed)
error = np.max([relative_error(results[name], expected[name]) for name in expected])
print(f"{chosen}: BERT differs from the numpy device by {error:.1e}")
sys.exit(not error < 1e-5)
