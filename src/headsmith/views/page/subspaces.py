"""The toy's three blocks of the stream, beside the subspaces that a trained model has for them."""

from collections.abc import Mapping, Sequence

import numpy as np

from headsmith.results.likeness import Likeness, Shares
from headsmith.results.trace import BLOCK_NAMES
from headsmith.views.figures import likeness as figures
from headsmith.views.page.blocks import Choice, Element, Figure, Prose, Row, Table


def _mean_table(tables: Sequence[Mapping[str, Shares]]) -> dict[str, Shares]:
    return {
        W: {b: float(np.mean([t[W][b] for t in tables])) for b in shares}
        for W, shares in tables[0].items()
    }


def subspaces(likeness: Likeness) -> list[Element]:
    found, columns = likeness.blocks, [*BLOCK_NAMES, "elsewhere"]
    options: dict[str, Sequence[Element]] = {}
    for role, heads in (
        ("previous_token", list(likeness.shift)),
        ("induction", list(likeness.copy)),
    ):
        kind = role.replace("_", "-")
        toy = Figure(
            f"blocks: hand-built {kind}",
            figures.block_table(found.toy[role], columns, f"Hand-built {kind} head"),
            "Each matrix touches one block.",
        )
        tables = {f"{head} ({kind})": found.tables[head] for head in heads}
        if len(tables) > 1:
            tables[f"{kind} heads together"] = _mean_table(list(tables.values()))
        for name, table in tables.items():
            trained = figures.block_table(
                {**table, "chance": found.chance}, columns, f"Trained: {name}"
            )
            options[name] = [
                Row(
                    [
                        toy,
                        Figure(
                            f"blocks: {name}", trained, "Shares of each matrix's squared weight."
                        ),
                    ]
                )
            ]
    sizes = [
        {
            "block": BLOCK_NAMES[name],
            "dimensions": b.dimensions,
            "variance explained": b.explained,
            "read correctly": b.accuracy,
            "chance": b.chance,
        }
        for name, b in found.blocks.items()
    ]
    overlaps = [
        {
            "blocks": " and ".join(BLOCK_NAMES[name] for name in o.blocks),
            "smallest angle": round(o.smallest_angle),
            "overlap": o.overlap,
            "chance": o.chance,
        }
        for o in found.overlaps
    ]
    shares = [
        {"head": head, "matrix": W, **row}
        for head, table in found.tables.items()
        for W, row in table.items()
    ]
    return [
        Prose("The three blocks", style="heading"),
        Prose(
            f"A block is the set of directions, of the {found.width} entering layer "
            f"{found.layer}, in which the token, its predecessor or the position explains most of "
            f"the variance. {found.no_positions or ''}"
        ),
        Choice("blocks", "Head", options),
        Row([Table("blocks", sizes, digits=3), Table("overlaps", overlaps)]),
        Table("block shares", shares, folded="Every head's shares"),
    ]
