"""Measurements: a model and probes go in, a result comes out."""
