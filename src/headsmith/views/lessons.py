"""What a trace of the toy means, in words that the terminal and the page share."""

from headsmith.results.trace import Trace
from headsmith.views.text import counted, legible, listed


def conclusion(trace: Trace) -> str:
    last = legible(trace.tokens[-1])
    if not trace.matched:
        leader = max(trace.probabilities, key=trace.probabilities.__getitem__)
        aside = (
            ""
            if trace.hard
            else f" The lead of {legible(leader)} is only what the stream already held."
        )
        return f"No prediction: nothing matches, since {last} has not come before.{aside}"
    if trace.tied:
        times = counted(trace.continuations[trace.tied[0]], "time")
        return (
            f"No prediction: a tie. {listed(map(legible, trace.tied))} each followed {last} "
            f"{times}."
        )
    assert trace.prediction is not None and trace.expected is not None
    said = f"Prediction: {legible(trace.prediction)} ({trace.probabilities[trace.prediction]:.4f})"
    if trace.prediction != trace.expected:
        return f"{said}, which is wrong: {legible(trace.expected)} is what followed {last}."
    total = sum(trace.continuations.values())
    if total == 1:
        return f"{said}, which followed {last} before."
    return (
        f"{said}, which followed {last} in {trace.continuations[trace.prediction]} of {total} "
        "matches."
    )


def faults(trace: Trace) -> list[str]:
    """Why the circuit falls short, if the learner has broken it."""
    if trace.gains is None or not trace.matched:
        return []
    found, (_, _, copy) = [], trace.gains
    on_matches = sum(trace.attention[position] for position in trace.match_positions)
    if not trace.bos and trace.tokens[0] == trace.tokens[-1]:
        first = legible(trace.tokens[0])
        found.append(
            "With no <s>, position 0 can attend only to itself, so it becomes its own "
            "predecessor. "
            f"Its note says {first}, a false match that takes {trace.attention[0]:.0%} of the "
            "attention."
        )
        on_matches += trace.attention[0]
    if on_matches < 0.9:
        found.append(
            f"Attention leaks: only {on_matches:.0%} lands on a match. A score is a gain squared, "
            "and softmax gives every position a share. Raise the first two gains."
        )
    if trace.prediction == trace.tokens[-1] != trace.expected and not found and trace.expected:
        share = on_matches * trace.continuations[trace.expected] / sum(trace.continuations.values())
        found.append(
            f"The token already in the stream wins: {legible(trace.tokens[-1])} has 1 there "
            "from the "
            f"embedding, and the copy adds only {copy * share:.2f} to {legible(trace.expected)}. "
            "Raise the third gain."
        )
    return found
