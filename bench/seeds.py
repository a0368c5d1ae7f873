"""Whether answers hold from seed to seed.

python -m bench.seeds train [FIRST COUNT]      how often the default run forms the circuit
python -m bench.seeds find MODEL               the verdict and key edges under five seeds
"""

import sys
import tempfile

import headsmith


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


def find(name):
    model, common = headsmith.load(name), None
    for seed in range(5):
        circuit = headsmith.find(model, seed=seed).circuit
        keys = {
            f"{e.source}>{e.target}"
            for e in circuit.edges
            if e.input == "key" and e.source in circuit.previous_token_heads
        }
        common = keys if common is None else common & keys
        print(
            seed,
            circuit.verdict,
            circuit.previous_token_heads,
            circuit.induction_heads,
            circuit.supporting_heads,
            flush=True,
        )
    print("key edges under every seed:", ", ".join(sorted(common)))


if __name__ == "__main__":
    {"train": train, "find": find}[sys.argv[1]](*sys.argv[2:])
