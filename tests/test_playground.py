"""The playground, in Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect
from random_toys import WORDS, random_toy, random_words

import headsmith
from headsmith.handmade.toy import STOCK
from headsmith.views.accounts.toy import attends, conclusion, faults

RUN = """([toy, words, vocabulary, hard]) => {
  const run = forward(toy, words, vocabulary, hard), last = words.length - 1;
  const weights = run.layers.flat().map((head) => head.at(last).weights);
  return {
    probabilities: run.probabilities,
    attention: [...run.layers.at(-1)[0].at(last).weights],
    said: [...conclusions(toy, run), ...weights.map((row) => attends(run, row))],
  };
}"""


def assert_as_in_python(page, toy, words, hard=False, bos=True, vocab=None):
    trace = headsmith.trace(words, toy=toy, hard=hard, no_bos=not bos, vocab=vocab)
    padded = [None, *trace.tokens] if bos else trace.tokens
    got = page.evaluate(RUN, [trace.circuit, padded, trace.vocabulary, hard])
    assert got["attention"] == pytest.approx(trace.attention, abs=1e-7)
    assert got["probabilities"] == pytest.approx(list(trace.probabilities.values()), abs=1e-7)
    heads = [attends(trace, head) for head in trace.excerpt.layers]
    assert got["said"] == [conclusion(trace), *faults(trace), *heads]


def test_random_toys_run_and_read_as_in_python(show):
    page = show(headsmith.trace())
    for seed in range(120):
        toy, words = random_toy(seed, loudest=1.5), random_words(seed, 8)
        assert_as_in_python(page, toy, words, seed % 5 == 0, seed % 3 > 0, WORDS[::-1])
    for name in STOCK:
        assert_as_in_python(page, name, None)


def test_the_induction_toy_is_explained_as_in_python(show):
    page, random = show(headsmith.trace()), np.random.default_rng(0)
    for seed in range(150):
        data = headsmith.Toy.read("induction").to_dict()
        (first,), (second,) = (layer["heads"] for layer in data["layers"])
        for head, part in ((first, "query"), (first, "output"), (second, "key"), (second, "value")):
            head[part][0]["gain"] = random.uniform(0, 6)
        assert_as_in_python(page, headsmith.Toy(**data), random_words(seed, 8), bos=seed % 3 > 0)
    assert page.evaluate("defaultGains(4, 3)") == list(headsmith.trace("a b c a").gains)


def test_plain_matrices_run_as_in_python(show):
    random = np.random.default_rng(0)
    head = {name: random.normal(size=(2 * 5 + 9, 4)) for name in ("W_Q", "W_K", "W_V")}
    toy = headsmith.Toy(
        [[head | {"W_O": random.normal(size=(4, 19))}]] * 2, {"note": "token"}, WORDS
    )
    assert_as_in_python(show(headsmith.trace()), toy, "a b é a")


def test_a_score_can_be_derived_from_what_is_shown(show):
    page = show(headsmith.trace("a b a"))
    lesson = page.locator("#lesson")
    expect(page.get_by_role("radio", name="Embed")).to_be_checked()
    page.locator("#examples").select_option("apple at 87.0%")
    expect(page.locator("#prediction")).to_contain_text("apple (0.8704)")
    page.get_by_role("radio", name="Embed").press("ArrowRight")
    expect(lesson.locator("tr", has_text="where I am: #4").first).to_have_text(
        "where I am: #41···3·"
    )
    expect(lesson.locator("tr", has_text="3 cherry").first).to_contain_text("3.00 × 3.00 = 9.00")
    page.get_by_role("radio", name="Layer 2").check()
    expect(lesson.locator("tr", has_text="2 apple").first).to_contain_text("= 4.00 0.9316")
    last = lesson.locator("tr", has_text="4 banana").last
    expect(last.locator(".chip:not(.added)").first).to_have_text("banana 1.00")
    expect(last.locator(".added").first).to_have_text("apple +3.73")
    page.locator("#position").select_option("3")
    expect(lesson.locator(".attends")).to_contain_text("attention is even")


def test_every_control(show):
    page = show(headsmith.trace("banana apple cherry banana"))
    said, traced = page.locator("#prediction"), page.locator("#traced")
    expect(traced).to_be_visible()
    page.locator("#vocabulary").fill("apple banana cherry kiwi lemon")
    page.locator("#gain-shift").fill("3")
    page.locator("#gain-match-box").fill("2")
    page.locator("#gain-copy-box").fill("4")
    expect(said).to_contain_text("apple (0.8704)")
    expect(traced).to_be_hidden()
    page.locator("#gain-copy").fill("1")
    expect(said).to_contain_text("already in the stream wins")
    page.locator("#reset-gains").click()
    page.locator("#gain-match").press("Home")
    expect(said).to_contain_text("Attention leaks")
    page.locator("#hard").check()
    page.locator("#words").fill("banana apple pear banana")
    expect(page.locator("#status")).to_contain_text("added to it for this sequence: pear")
    page.locator("#words").fill("")
    expect(page.locator("#status")).to_contain_text("Type from 1")
    page.locator("#hard").uncheck()
    assert page.locator("#playground-app :disabled").count() == 0
    page.locator("#examples").select_option("a tie")
    page.locator("#gain-copy-box").fill("0.5")
    expect(said).to_contain_text("a tie. B, C each followed A 1 time. The lead of A")


def test_hard_attention_adds_to_the_stream(show):
    page = show(headsmith.trace("a b c a", hard=True))
    page.get_by_role("radio", name="Predict").check()
    expect(page.locator("#lesson tr", has_text="4 a").first).to_contain_text("b 8.00a 1.00")


def test_a_long_sequence_says_what_it_leaves_out(show):
    page = show(headsmith.trace(["cue", "answer", *(f"w{n}" for n in range(60)), "cue"]))
    page.get_by_role("radio", name="Layer 2").check()
    for text in ("left out, with a weight of 0.0000 in all", "smaller", "dimensions are shown"):
        expect(page.locator("#lesson")).to_contain_text(text)


def test_on_a_phone_a_weight_stays_beside_its_token(show):
    page = show(headsmith.trace(toy="two-token"), viewport={"width": 390, "height": 800})
    page.get_by_role("radio", name="Layer 2").check()
    page.locator("#editing > summary").click()
    row = page.locator("#lesson tr", has_text="= 32.00")
    row.locator("td").last.scroll_into_view_if_needed()
    row.locator("xpath=../..").evaluate("box => { box.scrollLeft = box.scrollWidth; }")
    expect(row.locator("th")).to_be_in_viewport(ratio=0.9)
    expect(row.locator("td").last).to_be_in_viewport(ratio=0.9)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def saved_trace(page):
    with page.expect_download() as download:
        page.locator("#save-toy").press("Enter")
    return headsmith.trace(toy=download.value.path())


def test_a_learner_writes_the_two_token_head_and_saves_it(show):
    page = show(headsmith.trace("A B C X B D A B"))
    said = page.locator("#prediction")
    expect(said).to_contain_text("a tie")
    page.locator("#editing > summary").press("Enter")
    page.locator("#new-block").fill("two_before")
    page.locator("#add-block").press("Enter")
    page.locator("#head-1-0-more-query").press("Enter")
    expect(page.locator("#head-1-0-more-query")).to_be_focused()
    page.locator("#head-1-0-query-1").select_option("before_me")
    page.locator("#head-1-0-key-1").select_option("two_before")
    expect(page.locator("#status")).to_contain_text("key term 2 reads two_before, which no earlier")
    page.locator("#add-head").press("Enter")
    page.locator("#head-0-1-query-0").select_option("where_i_am")
    expect(page.locator("#status")).to_contain_text("but meets a term with one entry for each word")
    page.locator("#head-0-1-key-0").select_option("where_i_am")
    page.locator("#head-0-1-output-0").select_option("two_before")
    page.get_by_label("“head 3”, query term 1, back").fill("2")
    page.get_by_label("“head 3”, query term 1, gain").fill("16")
    page.get_by_label("“induction”, key term 2, gain").fill("8")
    expect(said).to_contain_text("Prediction: C (1.0000). Plain induction has a tie")
    assert conclusion(saved_trace(page)) == said.text_content()


@pytest.mark.parametrize(
    ("toy", "term", "cell"),
    [
        (None, "“induction”, output term 1", "what I am: cherry and apple"),
        (None, "“previous token”, query term 1", "where I am: #2 and #0"),
        ("two-token", "“two-token induction”, key term 3", "where I am: #6 and d0"),
        ("translate", "“translating induction”, query term 1", "what I am: chien and cat"),
    ],
)
def test_a_single_cell_is_edited_and_saved(show, toy, term, cell):
    page = show(headsmith.trace(None if toy else "banana apple cherry banana", toy=toy))
    said = page.locator("#prediction p").first
    before = said.text_content()
    page.locator("#editing > summary").click()
    page.locator(".term", has=page.get_by_label(f"{term}, gain")).locator("summary").click()
    page.get_by_label(f"{term}, {cell}").fill("2.5")
    expect(said).not_to_have_text(before)
    assert conclusion(saved_trace(page)) == said.text_content()
    page.locator("#words").fill(f"{page.locator('#words').input_value()} new")
    assert conclusion(saved_trace(page)) == said.text_content()
