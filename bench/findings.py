"""Rewrite the tables of docs/findings.md.

Results are kept in demo/findings. Delete that folder to measure again.
"""

import re
import tempfile
from pathlib import Path

import headsmith
from headsmith.results.trace import BLOCK_NAMES
from headsmith.views.text import interval, number

MODELS = (
    "EleutherAI/pythia-14m",
    "EleutherAI/pythia-70m",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
)
PAGE, KEPT = Path("docs/findings.md"), Path("demo/findings")
GRAFTS = [(name, {"part": part}) for name in MODELS for part in ("shift", "both")]
GRAFTS[5] = (MODELS[2], {"part": "match"})  # its shift is refused
GRAFTS.insert(4, (MODELS[1], {"part": "match", "heads": "3.6,3.5,3.0", "allow": 0.05}))


def short(name):
    return name.rpartition("/")[2]


def finding(name):
    path = KEPT / f"{short(name)}.json"
    return headsmith.read(path) if path.exists() else headsmith.find(name, save=path)


def graft(name, options):
    path = KEPT / f"{short(name)}-{options['part']}.json"
    with tempfile.TemporaryDirectory() as out:
        return (
            headsmith.read(path)
            if path.exists()
            else headsmith.graft(name, out, circuit=finding(name), save=path, **options)
        )


def table(rows):
    header, *body = rows
    return "\n".join(
        "| " + " | ".join(map(str, cells)) + " |"
        for cells in (header, ["---"] * len(header), *body)
    )


def by_model(describe):
    columns = [describe(finding(name)) for name in MODELS]
    return table(
        [
            ["", *map(short, MODELS)],
            *([label, *(c[label] for c in columns)] for label in columns[0]),
        ]
    )


def span(values):
    return f"{min(values):.2f} to {max(values):.2f}"


def answers():
    rows = [["model", "part", "answer"]]
    for name in MODELS:
        found = finding(name)
        said = {part: answer.text for part, answer in found.likeness.answer.items()}
        rows += [[short(name), *pair] for pair in (said | {"room": found.likeness.room}).items()]
    return table(rows)


def lengths(found):
    needed = found.circuit.tokens_needed
    return {
        "copy accuracy at 1, 2, 4, 8 matching tokens": ", ".join(
            number(scores.copy_accuracy) for scores in found.by_prefix.values()
        ),
        "one token is enough for": ", ".join(head for head in needed if needed[head] == 1)
        or "none",
        "more must match for": ", ".join(head for head in needed if needed[head] > 1) or "none",
        "bring the token before last": ", ".join(found.circuit.earlier_token_heads) or "none",
    }


def kinds(found):
    return {
        kind: ", ".join(map(number, (s.copy_accuracy, s.leading_match, s.copy_together)))
        for kind, s in found.by_tokens.items()
    }


def copy(found):
    likeness, ceiling = found.likeness, found.likeness.ceiling
    misses = likeness.misses.get("case or spacing")
    return {
        "best head": number(max(likeness.copy.values())),
        "all together": interval(likeness.grades["copy"]["all"].shape),
        "the same, among the 512 alone": number(likeness.copies["all"].effective.share),
        "misses that differ only in case or spacing": number(misses.share if misses else 0),
        "one fitted head": interval(ceiling.shape),
        "recentred: all together, one fitted head": ", ".join(
            number(shape.value) for shape in (ceiling.recentred_together, ceiling.recentred)
        ),
    }


def damage(group):
    return f"{interval(group.effect.damage)} ({number(group.control_max)})"


def beside(value, other, digits=2):
    return f"{value:.{digits}f} ({other:.{digits}f})"


def size(block):
    return f"{block.dimensions} ({block.accuracy:.2f})" if block else "none"


def proof(found):
    circuit, groups, enough = found.circuit, found.proof.necessity, found.proof.sufficiency
    induction, previous = groups["induction"], groups["previous_token"]
    return {
        "verdict": circuit.verdict,
        "copy accuracy": interval(found.copying.accuracy),
        "previous-token heads": ", ".join(circuit.previous_token_heads),
        "induction heads": ", ".join(circuit.induction_heads),
        "supporting": ", ".join(circuit.supporting_heads) or "none",
        "suppressing": ", ".join(circuit.suppressing_heads) or "none",
        "damage, induction heads (worst control)": damage(induction),
        "damage, previous-token heads (worst control)": damage(previous),
        "heads that do 90% of that damage": f"{induction.carriers} of {len(induction.heads)}",
        "kept by the members alone": number(enough.kept),
        "other heads back to reach 0.9": len(enough.returned),
        "kept with hand-built patterns": number(1 - enough.hand_built_patterns.damage.value),
    }


def weights(found):
    likeness, blocks = found.likeness, found.likeness.blocks
    previous, induction = found.circuit.previous_token_heads[0], found.circuit.induction_heads[0]
    shift, match, copy = (
        likeness.shifts[previous],
        likeness.matches[f"{previous}>{induction}"],
        likeness.copies["all"],
    )

    def share(head, matrix, block):
        return f"{blocks.tables[head][matrix][block]:.2f} ({blocks.chance[block]:.2f})"

    return {
        "leading pair": f"{previous}>{induction}",
        "shift (real attention one back)": f"{shift.score:.2f} ({shift.pattern_score:.2f})",
        "score at offsets 0, 1: position": ", ".join(
            number(v, 1) for v in shift.position_scores[:2]
        ),
        "score at offsets 0, 1: content": ", ".join(number(v, 1) for v in shift.content_scores[:2]),
        "match, raw → effective": f"{match.raw.share:.2f} → {match.effective.share:.2f}",
        "match, unrelated pairs: median (max)": beside(
            likeness.unrelated.median, likeness.unrelated.max
        ),
        "copy together among the 512, raw → effective": (
            f"{copy.raw.share:.2f} → {copy.effective.share:.2f}"
        ),
        "width": blocks.width,
        **{
            f"“{BLOCK_NAMES[name]}”: dimensions (read correctly)": size(blocks.blocks.get(name))
            for name in BLOCK_NAMES
        },
        "smallest angle between the first two": f"{blocks.overlaps[0].smallest_angle:.0f}°",
        "previous-token W_O in “before me” (chance)": share(previous, "W_O", "before_me"),
        "induction W_K in “before me” (chance)": share(induction, "W_K", "before_me"),
        "induction W_Q in “what I am” (chance)": share(induction, "W_Q", "what_i_am"),
        "induction W_V in “what I am” (chance)": share(induction, "W_V", "what_i_am"),
        "induction heads at rest on the start token": span(
            [likeness.resting[h] for h in likeness.copy]
        ),
        "K-composition (random)": beside(
            likeness.composition[f"{previous}>{induction}"].key, likeness.composition_chance, 3
        ),
    }


def controls():
    matches = [(name, options) for name, options in GRAFTS if options["part"] != "shift"]
    rows = [["model", "heads", "usual probes", "unseen words", "rare words", "one token"]]
    for name, options in matches:
        lead = graft(name, options).control.lead
        leads = (interval(lead[test]) for test in ("usual", "unseen", "rare", "one_token"))
        rows.append([short(name), options.get("heads", "all"), *leads])
    return table(rows)


def grafts():
    rows = [
        [
            "model",
            "options",
            "copy accuracy: original, wiped, grafted",
            "prose loss: original",
            "wiped",
            "grafted",
        ]
    ]
    for name, options in GRAFTS:
        label = [short(name), "`" + " ".join(f"--{k} {v}" for k, v in options.items()) + "`"]
        try:
            result = graft(name, options)
        except headsmith.HeadsmithError as refusal:
            rows.append([*label, f"Refused. {refusal}", *"–––"])
            continue
        original, *others = standings = result.standings.values()
        rows.append(
            [
                *label,
                ", ".join(number(s.copy_accuracy.value) for s in standings),
                number(original.prose_loss.value),
                *(f"{s.prose_loss.value - original.prose_loss.value:+z.3f}" for s in others),
            ]
        )
    return table(rows)


if __name__ == "__main__":
    tables = {
        "answers": answers(),
        "lengths": by_model(lengths),
        "kinds": by_model(kinds),
        "copy": by_model(copy),
        "proof": by_model(proof),
        "weights": by_model(weights),
        "grafts": grafts(),
        "controls": controls(),
    }
    page = PAGE.read_text("utf-8")
    for label, text in tables.items():
        page = re.sub(
            f"(<!-- {label} -->\n).*?(<!-- end -->)", rf"\g<1>{text}\n\g<2>", page, flags=re.S
        )
    PAGE.write_text(page, "utf-8")
