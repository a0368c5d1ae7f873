"""The induction circuit built by hand, in NumPy. Start with `circuit`."""
