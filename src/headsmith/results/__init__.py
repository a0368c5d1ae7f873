"""Typed results and their JSON. Nothing here needs torch."""
