"""What is to be planted and where: the options, checked, and the truth that follows from them."""

from dataclasses import dataclass

import numpy as np

from headsmith.errors import HeadsmithError, require_choice, require_range
from headsmith.heads import Head, names_of
from headsmith.results.build import Planted
from headsmith.results.circuit import Wire

DECOYS = ("previous", "silent", "suppressor", "offset")
INDUCTION_LIKE = ("silent", "suppressor")
# The other route: one head notes the token 3 back as a key, one the token 2 back as a value.
OTHER_ROUTE = {
    "key_note": "notes the token 3 back",
    "value_note": "notes the token 2 back",
    "copier": "finds the current token 3 back, and copies the note from 2 back",
}
MOST_WEIGHTS = 50_000_000


@dataclass(frozen=True)
class Design:
    words: list[str]
    context: int
    positions: str
    layers: int
    heads: int
    kv_heads: int
    previous: list[Head]
    induction: list[Head]
    split: str
    decoys: list[str]
    route: str
    basis: str
    noise: float
    seed: int

    def __post_init__(self) -> None:
        require_choice("positions", self.positions, ("learned", "rotary"))
        require_choice("split", self.split, ("redundant", "weak", "vocabulary"))
        require_choice("route", self.route, ("induction", "other"))
        require_choice("basis", self.basis, ("standard", "random"))
        require_range("context", self.context, 16, 1024)
        require_range("kv-heads", self.kv_heads, 1, self.heads)
        require_range("noise", self.noise, 0, 1, whole=False)
        require_range("seed", self.seed, 0)
        for decoy in self.decoys:
            require_choice("decoys", decoy, DECOYS)
        if fault := self._fault():
            raise HeadsmithError(fault)

    def _fault(self) -> str | None:
        size = max(self.context * (self.positions == "learned"), 2 * len(self.words))
        if not 16 <= len(self.words) <= 512:
            return f"--vocab has {len(self.words)} words. Give from 16 to 512, or their number."
        if 4 * self.layers * self.heads * size * max(self.heads, 3) * size > 4 * MOST_WEIGHTS:
            return "That model would be too large. Lower --heads, --context or --vocab."
        if self.heads % self.kv_heads:
            return (
                f"--kv-heads {self.kv_heads} does not divide --heads {self.heads}. Choose one "
                "that does."
            )
        if self.kv_heads < self.heads and self.positions == "learned":
            return "GPT-2's layout has no grouped-query attention. Add --positions rotary."
        if len(self.decoys) > 3:
            return f"{len(self.decoys)} decoys were asked for. Ask for at most 3."
        if self.route == "other":
            if self.previous or self.induction or set(self.decoys) & set(INDUCTION_LIKE):
                return (
                    "--route other has no previous-token head. Drop --previous, --induction "
                    "and the silent and suppressor decoys."
                )
            return None if self.heads > 1 else "--route other needs --heads 2 or more."
        if not (1 <= len(self.previous) <= 4 and 1 <= len(self.induction) <= 4):
            return "Name from 1 to 4 heads for each of --previous and --induction."
        if max(self.previous).layer >= min(self.induction).layer:
            return (
                f"{max(self.previous)} comes too late to feed {min(self.induction)}. "
                "Put every --previous head in an earlier layer than every --induction head."
            )
        return None

    def roles(self) -> dict[Head, str]:
        """Every head that does anything. Decoys go to free heads, drawn from the seed."""
        if self.route == "other":
            places = [Head(0, 0), Head(0, 1), Head(self.layers - 1, 0)]
            roles = dict(zip(places, OTHER_ROUTE, strict=True))
        else:
            roles = dict.fromkeys(self.previous, "previous_token")
            roles |= dict.fromkeys(self.induction, "induction")
        random = np.random.default_rng([self.seed, 0])
        for decoy in sorted(self.decoys, key=lambda kind: kind not in INDUCTION_LIKE):
            first = max(self.previous).layer + 1 if decoy in INDUCTION_LIKE else 0
            everywhere = (Head(n, k) for n in range(first, self.layers) for k in range(self.heads))
            if not (free := [head for head in everywhere if head not in roles]):
                raise HeadsmithError(
                    f"No head is free for the {decoy} decoy. Add --heads or --layers."
                )
            roles[free[random.integers(len(free))]] = decoy
        return roles

    def truth(self) -> Planted:
        roles, edges = self.roles(), []
        for target in names_of(self.induction):
            edges += [Wire(source=str(head), target=target, input="key") for head in self.previous]
            edges += [
                Wire(source="embed", target=target, input=kind) for kind in ("query", "value")
            ]
        return Planted(
            verdict="present" if self.route == "induction" else "other",
            previous_token_heads=names_of(self.previous),
            induction_heads=names_of(self.induction),
            edges=edges,
            decoys={str(head): role for head, role in roles.items() if role in DECOYS},
            other_route={
                str(h): OTHER_ROUTE[role] for h, role in roles.items() if role in OTHER_ROUTE
            },
        )
