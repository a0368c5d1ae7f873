"""Heads on the user's own text, a batch of windows at a time. Start with `study_text`."""
