"""What was planted."""

from headsmith.results.build import Build
from headsmith.views.terminal.pieces import BLANK, Parts, labelled, lead
from headsmith.views.text import listed, number


def parts(build: Build) -> Parts:
    circuit = build.circuit
    yield lead(
        build.out, f": a {build.family} checkpoint with copy accuracy {number(build.copy_accuracy)}"
    )
    yield BLANK
    yield labelled(
        [
            ("Previous-token heads", listed(circuit.previous_token_heads)),
            ("Induction heads", listed(circuit.induction_heads)),
            *((f"Head {head}", job) for head, job in circuit.other_route.items()),
            ("Decoys", listed(f"{head} ({kind})" for head, kind in circuit.decoys.items())),
            ("find should say", circuit.verdict),
        ]
    )
