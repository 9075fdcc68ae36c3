"""Whole models, run node by node on the portable operators."""

import kinference as ki


def predict(model, feed):
    return list(ki.load(model, device="numpy").predict(feed).values())
