"""Rewrite the tables of docs/findings.md. Name tables to rewrite only those.

Results are kept in demo/findings. Delete that folder to measure again.
"""

import json
import re
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import headsmith
from bench import grafts as designs
from headsmith.views.text import interval, number

PYTHIAS = [f"EleutherAI/pythia-{size}" for size in ("14m", "70m", "160m", "410m", "1b")]
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
MODELS = (*PYTHIAS, GPT2, SMOL, f"{SMOL}-Instruct")
PAGE, KEPT = Path("docs/findings.md"), Path("demo/findings")
GRAFTS = [
    (PYTHIAS[0], {"part": "toy"}),
    *((PYTHIAS[1], {"part": part}) for part in ("shift", "both", "copy", "toy")),
    (PYTHIAS[1], {"part": "toy", "allow": 0.7}),
    (PYTHIAS[2], {"part": "toy"}),
    (PYTHIAS[2], {"part": "toy", "allow": 1.2}),
    (GPT2, {"part": "toy"}),
    (SMOL, {"part": "both"}),
]


def short(name):
    return name.rpartition("/")[2]


@cache
def compared():
    return headsmith.compare(MODELS, out=KEPT, html=KEPT / "compared.html", force=True)


@cache
def finding(name):
    compared()
    paths = KEPT.glob(f"{short(name)}-{'[0-9a-f]' * 16}.json")
    return headsmith.read(max(paths, key=lambda path: path.stat().st_mtime))


def kept(name, measure):
    path = KEPT / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure()), "utf-8")
    return json.loads(path.read_text("utf-8"))


def table(records):
    rows = [list(records[0]), ["---"] * len(records[0]), *(r.values() for r in records)]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in rows)


def models():
    for one in compared().models:
        figures = one.figures
        yield {
            "model": one.label,
            "induction heads (for 90%)": f"{len(one.induction_heads)} ({one.carriers})",
            "damage": number(one.damage),
            "accuracy at 1, 8 tokens": ", ".join(number(one.by_prefix[n]) for n in "18"),
            "shift": number(one.shift),
            "match": number(one.match),
            "copy: best head": number(one.copy_best),
            "together": f"{figures['copy_together']:.2f} ± {one.intervals['copy_together']:.2f}",
            "ceiling": number(one.copy_ceiling),
        }


def on_doubled_words(name, head):
    """Its attention one back from a word's second telling, and from all other places."""
    model, ids = headsmith.load(name), finding(name).likeness.token_ids
    second = np.arange(7, 120, 8)
    rows = []
    for seed in range(4):
        words = np.random.default_rng(seed).choice(ids, 120, replace=False)
        words[second] = words[second - 1]
        rows.append(model.pattern(words.tolist(), head).diagonal(-1))
    return [float(np.mean(part)) for part in (np.take(rows, second, 1), np.delete(rows, second, 1))]


def shifts():
    for name in MODELS[:-1]:
        found = finding(name)
        head = found.circuit.previous_token_heads[0]
        own = found.likeness.shifts[head]
        doubled, usual = kept(
            f"{short(name)}-doubled", lambda n=name, h=head: on_doubled_words(n, h)
        )
        yield {
            "head": f"{short(name)} {head}",
            "by position alone: on itself, one back": ", ".join(
                map(number, own.position_profile[:2])
            ),
            "really one back": number(usual),
            "on a doubled word": number(doubled),
        }


def copies():
    for name in MODELS[:-1]:
        found = finding(name)
        likeness, blocks, ceiling = found.likeness, found.likeness.blocks, found.likeness.ceiling
        *alone, together = (grade.strength.value for grade in likeness.grades["copy"].values())
        before = blocks.blocks["before_me"]
        yield {
            "model": short(name),
            "strength: best head, together": f"{max(alone):.2f}, {together:.2f}",
            "misses by case or spacing": number(likeness.misses["case or spacing"].share),
            "together, on rare words": number(found.by_tokens["rare"].copy_together),
            "recentred: together, ceiling": ", ".join(
                number(shape.value) for shape in (ceiling.recentred_together, ceiling.recentred)
            ),
            "“before me”: dimensions": f"{before.dimensions} of {blocks.width}",
        }


def graft(name, options):
    with tempfile.TemporaryDirectory() as out:
        made = headsmith.graft(name, out, circuit=finding(name), **options)
        found = headsmith.find(out) if options["part"] == "toy" else None
    control, original = made.control, made.original.prose_loss.value
    trained = control.trained[control.scales.index(1)]
    row = {
        "model": short(name),
        "options": f"`{' '.join(f'--{k} {v}' for k, v in options.items())}`",
    }
    for test in ("usual", "unseen", "rare", "one_token"):
        before, after = (trade.accuracy[test].value for trade in (trained, control.grafted))
        row[test.replace("_", " ")] = (
            f"{before:.2f} → {after:.2f} ({interval(control.lead[test], signed=True)})"
        )
    rises = (one.prose_loss.value - original for one in (made.grafted, made.wiped))
    row["prose (wiped)"] = "{:+z.3f} ({:+z.3f})".format(*rises)
    return row, found and {
        "model": row["model"],
        "options": row["options"],
        "built in": " → ".join([*made.shift, *made.induction_heads]),
        "`find` names": " → ".join(
            ", ".join(heads)
            for heads in (found.circuit.previous_token_heads, found.circuit.induction_heads)
        ),
        **{
            part: "{}: {:.2f}, {:.2f}".format(
                answer.form,
                *(e.value for _, e in next(iter(found.likeness.grades[part].values()))),
            )
            for part, answer in found.likeness.answer.items()
        },
    }


def grafted():
    for name, options in GRAFTS:
        label = "-".join(map(str, (short(name), *options.values())))
        yield kept(label, lambda n=name, o=options: graft(n, o))


TABLES = {
    "models": models,
    "shifts": shifts,
    "copies": copies,
    "grafts": lambda: (row for row, _ in grafted()),
    "toys": lambda: (row for _, row in grafted() if row),
    "designs": lambda: kept("designs", lambda: list(designs.rows(PYTHIAS[1], finding(PYTHIAS[1])))),
}

if __name__ == "__main__":
    for label in sys.argv[1:] or TABLES:
        text = table(list(TABLES[label]()))
        before, after = re.split(
            f"<!-- {label} -->.*?<!-- end -->", PAGE.read_text("utf-8"), flags=re.S
        )
        PAGE.write_text(f"{before}<!-- {label} -->\n{text}\n<!-- end -->{after}", "utf-8")
