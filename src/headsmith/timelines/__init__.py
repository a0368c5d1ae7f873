"""The circuit across checkpoints: where they come from, resuming, and where the work runs."""
