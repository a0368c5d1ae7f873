"""A small model trained until the circuit forms."""
