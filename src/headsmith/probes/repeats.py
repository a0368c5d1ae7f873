"""Sequences in which one run of distinct tokens comes twice.

    <s> filler… RUN filler… RUN

The fillers before and between the runs add up to the same number in every sequence. So the second
run, where copying is scored, always has the same positions, while the first run's place and the
distance between the two vary: neither a fixed offset nor a fixed position can pass for induction.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal, cast

import numpy as np

from headsmith.errors import HeadsmithError, require_choice, require_range
from headsmith.probes.pools import COMMON, Pool, Tokens, other_pools, pool_of, require_kind_or_text
from headsmith.probes.task import ROLES, Expected, Role, Task, in_order_of_query, next_tokens
from headsmith.results.base import ProbeRecord

Kind = Literal["varied", "classic"]
SEQUENCES, LENGTH, FILLERS = 8, 24, 7
MOST_TOKENS = 4_000_000


class Purpose(IntEnum):
    """Each purpose draws its own sequences from the seed."""

    SEARCH = 0
    CONFIRM = 1
    DONOR = 2
    PREFIX = 3


@dataclass(frozen=True)
class Probes:
    tokens: np.ndarray  # sequence × position
    unrepeated: np.ndarray  # the same, with other tokens in place of the first run
    first_run: np.ndarray  # where it starts, in each sequence
    length: int

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice | np.ndarray) -> "Probes":
        return Probes(self.tokens[rows], self.unrepeated[rows], self.first_run[rows], self.length)

    @property
    def positions(self) -> int:
        return int(self.tokens.shape[1])

    @property
    def second_run(self) -> int:
        return self.positions - self.length

    @property
    def scored(self) -> slice:
        """The positions of the second run whose next token is in the run."""
        return slice(self.second_run, self.positions - 1)

    @property
    def unmatched(self) -> slice:
        """Before the repeat, where nothing matches. Position 1 has little choice of key."""
        return slice(2, self.second_run)

    @property
    def targets(self) -> np.ndarray:
        """The right next token at each scored position."""
        return self.tokens[:, self.second_run + 1 :]

    @property
    def distances(self) -> np.ndarray:
        """How far back each sequence's induction key is."""
        return self.second_run - self.first_run - 1

    def queries(self, role: Role) -> slice:
        """The positions that have an expected key."""
        if role == "induction":
            return self.scored
        return slice(1 if role == "previous_token" else self.second_run, self.positions)

    def keys(self, role: Role) -> np.ndarray:
        """sequence × position: the expected key, or the start token where there is none."""
        back = {
            "previous_token": np.ones_like(self.distances),
            "duplicate_token": self.distances + 1,
            "induction": self.distances,
        }[role]
        keys, queries = np.zeros_like(self.tokens), self.queries(role)
        keys[:, queries] = np.arange(self.positions)[queries] - back[:, None]
        return keys

    def chance(self, role: Role) -> float:
        return self.even_share(self.queries(role))

    def even_share(self, queries: slice) -> float:
        """What a head gives to one key by spreading its attention evenly."""
        return float(np.mean(1 / (np.arange(self.positions)[queries] + 1)))

    def task(self, donors: "Probes | None" = None) -> Task:
        """Its measures are the three roles, and then resting. Removed heads read any `donors`."""
        keys = [*map(self.keys, ROLES), np.zeros_like(self.tokens)]
        queries = np.zeros((*self.tokens.shape, len(keys)), dtype=bool)
        for kind, positions in enumerate([*map(self.queries, ROLES), self.unmatched]):
            queries[:, positions, kind] = True
        masks = np.moveaxis(queries, -1, 0)
        pairs = [(*np.nonzero(mask), key[mask]) for mask, key in zip(masks, keys, strict=True)]
        return Task(
            tokens=self.tokens,
            averaged=np.ones_like(self.tokens, dtype=bool),
            answers=next_tokens(self.tokens, masks[ROLES.index("induction")]),
            expected=Expected(in_order_of_query(*pairs), queries, range(len(keys))),
            counterfactual=None if donors is None else donors.tokens,
        )

    def without_repeat(self) -> "Probes":
        return replace(self, tokens=self.unrepeated)


@dataclass(frozen=True)
class Recipe:
    kind: Kind
    sequences: int
    length: int
    fillers: int
    seed: int
    start: int
    pool: Pool

    def draw(self, purpose: Purpose = Purpose.SEARCH, count: int = 0, skip: int = 0) -> Probes:
        """Sequence n is the same however many are drawn."""
        rows = [self._sequence(purpose, n) for n in range(skip, skip + (count or self.sequences))]
        tokens, unrepeated, first_run = map(np.array, zip(*rows, strict=True))
        return Probes(tokens, unrepeated, first_run, self.length)

    def _sequence(self, purpose: Purpose, n: int) -> tuple[np.ndarray, np.ndarray, int]:
        cycle, place = divmod(n, self.fillers + 1)  # every gap comes once before any comes again
        gaps = np.random.default_rng([self.seed, purpose, cycle, 1]).permutation(self.fillers + 1)
        before = int(gaps[place])
        shuffled = np.random.default_rng([self.seed, purpose, n, 0]).permutation(self.pool.ids)
        run = shuffled[: self.length]
        others = np.resize(shuffled[self.length :], self.fillers + self.length)
        fillers, other_run = others[: self.fillers], others[self.fillers :]

        def laid_out(first: np.ndarray) -> np.ndarray:
            return np.concatenate([[self.start], fillers[:before], first, fillers[before:], run])

        return laid_out(run), laid_out(other_run), 1 + before

    def on_other_tokens(self, vocabulary: Tokens) -> Iterator["Recipe"]:
        for pool in other_pools(self.pool, vocabulary, 2 * self.length + self.fillers):
            yield replace(self, pool=pool, length=min(self.length, _longest_run(pool)))

    def describe(self, probes: Probes) -> ProbeRecord:
        return ProbeRecord(
            kind=self.kind,
            pool=self.pool.name,
            sequences=len(probes),
            length=self.length,
            seed=self.seed,
            first_run=probes.first_run.tolist(),
            second_run=probes.second_run,
            tokens=probes.tokens.tolist(),
        )


def _longest_run(pool: Pool) -> int:
    """A quarter of the tokens are left for the fillers."""
    return len(pool.ids) - max(1, len(pool.ids) // 4)


@dataclass(frozen=True)
class Settings:
    """What the user asked for; checked before any model is loaded."""

    probe: str = "varied"
    sequences: int = SEQUENCES
    length: int | None = None
    seed: int = 0
    tokens: Any = COMMON

    def __post_init__(self) -> None:
        require_choice("probe", self.probe, ("varied", "classic"))
        require_kind_or_text(self.tokens)
        require_range("sequences", self.sequences, 1)
        require_range("seed", self.seed, 0)
        if self.length is not None:
            require_range("length", self.length, 2)
        if (total := self.sequences * (2 * (self.length or LENGTH) + 1)) > MOST_TOKENS:
            raise HeadsmithError(
                f"These probes would hold {total:,} tokens, and the limit is {MOST_TOKENS:,}. "
                "Lower --sequences or --length."
            )

    def changed(self) -> dict[str, object]:
        """The options that are not at their defaults."""
        return {name: v for name, v in vars(self).items() if str(v) != str(getattr(Settings, name))}

    def fitted(self, vocabulary: Tokens, context: int | None) -> Recipe:
        """Shrink the defaults to suit a small model; refuse a length that was asked for in vain."""
        varied = self.probe == "varied"
        room = (context or MOST_TOKENS) - 1
        fillers = min(FILLERS, max(1, room // 4)) if varied else 0
        pool = pool_of(self.tokens, vocabulary, 2 * (self.length or LENGTH) + fillers)
        length = self.length or max(2, min(LENGTH, (room - fillers) // 2, _longest_run(pool)))
        if 2 * length + varied > room:
            raise HeadsmithError(
                f"A {self.probe} probe of length {length} takes at least {2 * length + 1 + varied} "
                f"positions, and the model's context is {context}. "
                f"Use --length {(room - varied) // 2} or less."
            )
        if length >= (count := len(pool.ids)):
            where = "the model has" if pool.name == COMMON else f"--tokens {pool.name} gives"
            fix = f"Use --length {count - 1} or less." if count > 2 else "Choose other --tokens."
            raise HeadsmithError(
                f"A probe of length {length} needs {length + 1} distinct tokens, and {where} "
                f"{count} ordinary ones. {fix}"
            )
        fillers = min(fillers, room - 2 * length)
        kind = cast(Kind, self.probe)
        return Recipe(kind, self.sequences, length, fillers, self.seed, vocabulary.start, pool)
