"""What a trace means, in words that the terminal and the page share."""

from headsmith.results.model_trace import ModelTrace
from headsmith.results.trace import Trace
from headsmith.views.text import counted, legible, listed

GROUPS = {
    "induction": "induction heads",
    "previous_token": "previous-token heads",
    "named": "these heads",
}
CHOSEN_BY = {
    "search": "heads found by a search",
    "circuit": "heads from a saved result",
    "name": "heads as named",
    "score": "no circuit was found, so these are the best-scoring heads",
}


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
            f"predecessor. Its note says {first}, a false match that takes "
            f"{trace.attention[0]:.0%} of the attention."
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
            f"The token already in the stream wins: {legible(trace.tokens[-1])} has 1 there from "
            f"the embedding, and the copy adds only {copy * share:.2f} to "
            f"{legible(trace.expected)}. Raise the third gain."
        )
    return found


def real_conclusion(trace: ModelTrace) -> list[str]:
    def chance(word: str, probabilities: dict[str, float]) -> str:
        return f"“{legible(word)}” ({probabilities[word]:.2f})"

    sentences = [f"The model predicts {chance(trace.prediction, trace.probabilities)}."]
    if trace.expected not in (None, trace.prediction):
        sentences[0] += f" It gives less to {chance(str(trace.expected), trace.probabilities)}."
    for role, run in trace.without.items():
        left = (
            ""
            if run.prediction == trace.prediction
            else f", and {chance(trace.prediction, run.probabilities)}"
        )
        article = "" if role == "named" else "the "
        sentences.append(
            f"Without {article}{GROUPS[role]}: {chance(run.prediction, run.probabilities)}{left}."
        )
    return [*sentences, f"The toy, on the same tokens. {conclusion(trace.toy)}"]


def baseline(trace: ModelTrace) -> str:
    over = "this text" if trace.means_over == "text" else "the probes"
    return f"A removed head outputs its mean over {over}, and what it adds is counted from there."
