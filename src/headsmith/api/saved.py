"""Results that were saved earlier."""

from headsmith.results.reading import read

__all__ = ["read"]
