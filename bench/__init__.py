"""Measurements of headsmith itself: speed, memory, planted circuits and published models."""
