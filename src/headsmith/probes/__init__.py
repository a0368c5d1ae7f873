"""Token sequences, with the keys that each kind of head is expected to attend to."""
