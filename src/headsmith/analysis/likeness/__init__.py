"""The trained weights beside the hand-built shift, match and copy. Start with `summary`."""
