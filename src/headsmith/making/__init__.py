"""What `build`, `train` and `graft` compute. `models` writes the checkpoints."""
