"""Whether answers hold from seed to seed.

python -m bench.seeds train [FIRST COUNT]      how often the default run forms the circuit
python -m bench.seeds find MODEL               the answer's words under five seeds
"""

import re
import sys
import tempfile
from collections import defaultdict

import headsmith
from headsmith.views.text import interval, number


def train(first=100, count=20):
    formed = 0
    for seed in range(int(first), int(first) + int(count)):
        with tempfile.TemporaryDirectory() as folder:
            curve, verdict = (
                headsmith.train(folder, seed=seed).curve,
                headsmith.find(folder).circuit.verdict,
            )
        last = curve[-1]
        formed += verdict == "present" and last.induction >= 0.8 and last.previous_token >= 0.7
        step = next(point.step for point in curve if point.induction > last.induction / 2)
        print(
            f"seed {seed}: {verdict}, previous token {last.previous_token:.2f}, induction "
            f"{last.induction:.2f}, half by step {step}",
            flush=True,
        )
    print(f"formed on {formed} of {count} seeds")


def words(text):
    """An answer without its figures, its lists of heads, and what it says of close calls."""
    text = re.sub(r" (The|This) call is close.*", "", text)
    return re.sub(r"(mlp)?[\d.,>]*\d(,| and| more| to| ±|(mlp)?[ \d.>]*\d)*", "#", text)


def find(name):
    model, said = headsmith.load(name), defaultdict(list)
    for seed in range(5):
        found = headsmith.find(model, seed=seed)
        circuit, likeness = found.circuit, found.likeness
        together = likeness.grades["copy"]["all"].shape
        print(
            f"seed {seed}: {circuit.verdict}; {' '.join(circuit.previous_token_heads)} and "
            f"{' '.join(circuit.earlier_token_heads)} into {' '.join(circuit.induction_heads)}; "
            f"one token {found.by_prefix['1'].copy_accuracy:.2f}, copy {interval(together)}, "
            f"ceiling {number(likeness.copy_ceiling)}",
            flush=True,
        )
        answers = {part: answer.text for part, answer in likeness.answer.items()}
        for part, text in (found.scope | answers | {"room": likeness.room or ""}).items():
            said[part].append(text)
    for part, texts in said.items():
        sure = {words(text) for text in texts if "call is close" not in text}
        every = set(map(words, texts))
        close = sum("call is close" in text for text in texts)
        print(f"{part}: {len(every)} wordings, {len(sure)} given as sure; {close} close")
        if len(every) > 1:
            print(*(f"    {text}" for text in texts), sep="\n")


if __name__ == "__main__":
    {"train": train, "find": find}[sys.argv[1]](*sys.argv[2:])
