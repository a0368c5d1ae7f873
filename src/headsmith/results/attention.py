"""Attention on one sequence, small enough to store."""

from headsmith.results.base import Record

Rows = list[list[tuple[int, float]]]  # for each query, its largest weights as (key, weight)


class Example(Record):
    tokens: list[str]
    patterns: dict[str, Rows]
