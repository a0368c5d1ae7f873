"""`--prompts`: against plain transformers one prompt at a time, and against the literature."""

import json
from contextlib import ExitStack

import numpy as np
import pandas
import pytest
import reference
import torch
from example_tasks import arbitrary_labels, indirect_object
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import tiny
from transformers import AutoTokenizer

import headsmith
from headsmith import HeadsmithError
from headsmith.handmade.words import stock_words
from headsmith.probes import prompts as reading

QUICK = {"sequences": 1, "length": 4}


def log_probability(model, prompt, answer):
    logits = model(torch.tensor([[1, *prompt, *answer[:-1]]])).logits[0, len(prompt) :]
    wins = bool((logits.argmax(-1) == torch.tensor(answer)).all())
    return logits.log_softmax(-1)[range(len(answer)), answer].sum().item(), wins


def plainly(model, records, heads=(), scale=0.0, zero=False):
    """Each prompt's metric, and whether its answer comes first."""
    outputs = [reference.outputs(model, [[1, *record["prompt"]]]) for record in records]
    means = [torch.cat([z[0] for z in layer]).mean(0) for layer in zip(*outputs, strict=True)]
    for record in records:
        found = []
        for answer in filter(None, (record["answer"], record.get("wrong"))):
            rest = means
            if record.get("corrupted"):
                rest = reference.outputs(model, [[1, *record["corrupted"], *answer[:-1]]])
            with ExitStack() as hooks:
                for head in heads:
                    value = rest[reference.place(head)[0]] * (not zero)
                    hooks.enter_context(reference.replacing(model, head, value, scale))
                found.append(log_probability(model, record["prompt"], answer))
        yield found[0][0] - sum(value for value, _ in found[1:]), found[0][1]


@pytest.mark.parametrize("variant", ["gpt2", "gpt_neox", "llama", "bloom", "cohere"])
@settings(max_examples=6)
@given(seed=st.integers(0, 999), wrong=st.booleans(), paired=st.sampled_from([0, 0.5, 1]))
def test_effects_equal_a_plain_loop_with_no_padding(variant, seed, wrong, paired):
    plain, random = tiny(variant, "eager"), np.random.default_rng(seed)
    scale, method = [(0, "mean"), (0, "zero"), (1.7, "mean")][seed % 3]

    def ids(low, high):
        return random.integers(3, 101, random.integers(low, high + 1)).tolist()

    records = [{"prompt": ids(1, 12), "answer": ids(1, 3)} for _ in range(7)]
    for record in records:
        record["wrong"] = [(record["answer"][0] - 2) % 98 + 3, *ids(0, 1)] if wrong else None
        size = len(record["prompt"])
        record["corrupted"] = ids(size, size) if random.random() < paired else None
    records[0]["answer"] = [
        plain(torch.tensor([[1, *records[0]["prompt"]]])).logits[0, -1].argmax().item()
    ]
    options = {"prompts": records, "scale": scale, "method": method, **QUICK}
    study = headsmith.ablate(plain, "0.1,2.3", **options).prompts
    intact, wins = np.array(list(plainly(plain, records))).T
    changed, still = np.array(
        list(plainly(plain, records, ["0.1", "2.3"], scale, method == "zero"))
    ).T
    assert study.metric == ("logit_difference" if wrong else "log_probability")
    assert (study.intact, study.accuracy.value) == pytest.approx(
        (intact.mean(), wins.mean()), abs=1e-4
    )
    assert study.changes == {"0.1+2.3": pytest.approx((changed - intact).mean(), abs=1e-4)}
    effect = study.details["0.1+2.3"]
    assert effect.accuracy.value == pytest.approx(still.mean())
    half = 2.447 * (changed - intact).std(ddof=1) / 7**0.5
    assert effect.change.half_width == pytest.approx(half, rel=2e-3, abs=1e-4)
    assert study.most_hurt[0].number == 1 + (changed - intact).argmin()
    assert study.least_hurt[0].number == 1 + (changed - intact).argmax()


def fruit(count=12):
    random, records = np.random.default_rng(0), []
    for number in range(count):
        a, b, c, d, *filler = random.choice(stock_words(64), 4 + number % 3, replace=False).tolist()
        prompt, other = (" ".join([*filler, first, b, c, a]) for first in (a, d))
        records.append({"prompt": prompt, "answer": b, "wrong": c, "corrupted": other})
    return records


def only(records, *fields):
    return [{name: record[name] for name in ("prompt", "answer", *fields)} for record in records]


@pytest.mark.parametrize(
    ("fields", "whole"),
    [((), "probability"), (("wrong",), "lead"), (("wrong", "corrupted"), "corruption")],
)
def test_the_planted_circuit_carries_all_of_a_copying_task(toy, fields, whole):
    found = headsmith.find(toy, prompts=only(fruit(), *fields))
    study = found.prompts
    assert (study.share_of, study.subject, study.accuracy.value) == (whole, "1.0", 1)
    assert study.details["1.0"].share.value == pytest.approx(1, abs=0.06)
    assert [c.change.value for c in study.controls] == pytest.approx(
        [0] * len(study.controls), abs=1e-4
    )
    assert "against at most 0% for as many other heads" in " ".join(str(found).split())
    assert {"prompt effects", "prompt controls", "prompts"} <= set(found.tables())


def test_no_share_is_given_of_a_task_that_the_model_does_not_do(toy):
    swapped = [r | {"answer": r["wrong"], "wrong": r["answer"]} for r in only(fruit(), "wrong")]
    found = headsmith.find(toy, prompts=swapped)
    assert (found.prompts.share_of, found.prompts.details["1.0"].share) == (None, None)
    assert "no share is given" in " ".join(str(found).split())
    absent = headsmith.find(tiny("gpt2"), prompts=[{"prompt": [5, 6], "answer": [7]}])
    assert "No induction head was found" in str(absent)


def test_every_format_gives_the_same_study(command, toy, tmp_path):
    records = fruit()
    records[3]["corrupted"] = None
    frame = pandas.DataFrame(records)
    frame.to_csv(tmp_path / "a.csv", index=False, sep=";")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    (tmp_path / "a.json").write_text(json.dumps(records, indent=1), "utf-16")
    wanted = headsmith.ablate(toy, "1.0", prompts=records).prompts
    assert headsmith.ablate(toy, "1.0", prompts=frame).prompts == wanted
    for path in tmp_path.iterdir():
        for name, stdin in ((path, None), ("-", path.read_bytes())):
            got = command.json("ablate", toy, "1.0", "--prompts", name, stdin=stdin)["prompts"]
            assert (got["fingerprint"], got["changes"]) == (wanted.fingerprint, wanted.changes)


GOOD = {"prompt": "kiwi owl kiwi", "answer": "owl"}


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (
            GOOD | {"corrupted": "kiwi owl"},
            "Line 2 of p.jsonl: The prompt has 3 tokens, and the corrupted one 2",
        ),
        (GOOD | {"wrong": "kiwi"}, 'Line 1 of p.jsonl has no "wrong"'),
        (
            {"question": "kiwi", "answer": "owl"},
            'Line 2 of p.jsonl has no "prompt". Its fields are: question',
        ),
        (GOOD | {"answer": "gibberish"}, "no tokens for ' gibberish'"),
        (GOOD | {"answer": 2.5}, "Write it as a string"),
        (GOOD | {"prompt": "kiwi " * 200}, "limit for this model is 128"),
        (GOOD | {"prompt": [{"role": "user", "content": "kiwi"}]}, "no chat template"),
        ("kiwi", "is not a record"),
        (GOOD | {"prompt": str([{"role": "user", "content": "kiwi"}])}, "written out as a string"),
    ],
)
def test_a_bad_record_is_named(command, toy, tmp_path, second, cause):
    (tmp_path / "p.jsonl").write_text(f"{json.dumps(GOOD)}\n{json.dumps(second)}\n")
    assert cause in command.refuses("ablate", toy, "1.0", "--prompts", tmp_path / "p.jsonl")


def test_too_many_prompts_are_refused_before_the_model_is_looked_for():
    endless = iter(lambda: GOOD, None)
    with pytest.raises(HeadsmithError, match="more than 20,000 prompts"):
        headsmith.find("./no/such/model", prompts=endless)


def test_a_chat_prompt_ends_where_the_reply_begins(toy):
    tokenizer = AutoTokenizer.from_pretrained(toy)
    tokenizer.chat_template = (
        "<s>{% for m in messages %} {{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %} kiwi\n{% endif %}"
    )
    model, asked = headsmith.load(toy, tokenizer=tokenizer), {"role": "user", "content": "kiwi owl"}
    forms = ("kiwi owl kiwi", [asked], [asked, {"role": "assistant", "content": "kiwi"}])
    studies = [
        headsmith.ablate(model, "1.0", prompts=[GOOD | {"prompt": f}]).prompts for f in forms
    ]
    assert len({study.fingerprint for study in studies}) == 1


@pytest.mark.hub
@pytest.mark.parametrize(
    ("prompt", "answer", "more", "scored", "spaced"),
    [
        ("She gave it to", "Mary", {}, " Mary", True),
        ("She gave it to", " Mary", {}, " Mary", False),
        ("She gave it to ", "Mary", {}, " Mary", False),
        ("She gave it to ", " Mary", {}, " Mary", False),
        ("Label:", "blue ", {}, " blue", True),
        ("A vacation with a", "cat", {}, " cat", True),
        ("Mr Dursley met Mr D", "ursley", {}, "ursley", False),
        ("He met Mr D", "ursley", {"joined": True}, "ursley", False),
        ("2+2=", 4, {}, "4", False),
        ("It ends", ".", {}, ".", False),
        ("Name\n", "Mary", {}, "Mary", False),
        ("東京は日本の", "首都", {}, "首都", False),
    ],
)
def test_an_answer_is_tokenized_as_it_would_follow(pythia, prompt, answer, more, scored, spaced):
    source = reading.PromptSource([{"prompt": prompt, "answer": answer, **more}])
    (read,) = reading.Prompts(source, pythia._model.vocabulary, None).all
    assert (
        read.prompt[1:] + read.answers[0] == pythia.tokenizer(prompt.rstrip(" ") + scored).input_ids
    )
    assert (pythia.tokenizer.decode(read.answers[0]), read.spaced) == (scored, spaced)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("gap", "asked", "scored"), [(" ", "", " Mary"), (" ", " ", " Mary"), ("\n", "\n", "Mary")]
)
def test_a_reply_is_spaced_as_its_template_spaces_it(pythia, monkeypatch, gap, asked, scored):
    turns = "{% for m in messages %}{{ m.role }}:{{ GAP }}{{ m.content }}|{% endfor %}"
    template = turns + "{% if add_generation_prompt %}assistant:{{ ASKED }}{% endif %}"
    template = template.replace("GAP", repr(gap)).replace("ASKED", repr(asked))
    monkeypatch.setattr(pythia.tokenizer, "chat_template", template)
    record = {"prompt": [{"role": "user", "content": "Who?"}], "answer": "Mary"}
    (read,) = reading.Prompts(reading.PromptSource([record]), pythia._model.vocabulary, None).all
    assert pythia.tokenizer.decode(read.answers[0]) == scored


@pytest.mark.hub
def test_an_answer_that_merges_with_its_prompt_is_refused(pythia):
    with pytest.raises(HeadsmithError, match="makes one token"):
        headsmith.ablate(
            pythia, "3.6", prompts=[{"prompt": "the wor", "answer": "ld", "joined": True}]
        )


@pytest.fixture(scope="module")
def gpt2():
    return headsmith.load("openai-community/gpt2")


@pytest.mark.hub
def test_gpt2_has_wang_et_als_heads_with_their_signs(gpt2):
    study = headsmith.ablate(gpt2, each=True, prompts=indirect_object(16), **QUICK).prompts
    ranked = sorted(study.changes, key=study.changes.get)
    assert {"8.6", "8.10", "7.9", "5.5", "9.9"} <= set(
        ranked[:10]
    )  # S-inhibition, induction, name mover
    assert set(ranked[-2:]) == {"10.7", "11.10"}  # the negative name movers


@pytest.mark.hub
def test_arbitrary_labels_rest_on_gpt2s_induction_heads(gpt2, gpt2_finding):
    records, controls = arbitrary_labels(16), gpt2_finding.proof.necessity["induction"].controls

    def lost(**which):
        (effect,) = headsmith.ablate(
            gpt2, prompts=records, **which, **QUICK
        ).prompts.details.values()
        return effect.share.value

    assert lost(circuit=gpt2_finding) > 0.6 > 3 * max(lost(heads=c.heads) for c in controls[:4])
