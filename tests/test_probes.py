from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headsmith import HeadsmithError
from headsmith.analysis.statistics import estimate, ratio, share, t_quantile
from headsmith.heads import Head, parse_heads
from headsmith.probes.repeats import Purpose, Settings


def vocabulary(size):
    return SimpleNamespace(start=0, common=lambda needed: np.arange(1, size + 1))


@given(
    st.integers(3, 200),
    st.integers(6, 200),
    st.integers(0, 99),
    st.sampled_from(["varied", "classic"]),
)
def test_probes_fit_any_model_and_have_one_match(size, context, seed, kind):
    probes = Settings(kind, 5, None, seed).fitted(vocabulary(size), context).draw()
    assert probes.positions <= context
    rows = zip(probes.tokens, probes.unrepeated, probes.keys("induction"), strict=True)
    for tokens, unrepeated, keys in rows:
        assert np.flatnonzero(tokens == 0).tolist() == [0]
        for query in range(probes.positions)[probes.scored]:
            assert np.flatnonzero(tokens[:query] == tokens[query]).tolist() == [keys[query] - 1]
            assert tokens[keys[query]] == tokens[query + 1]
            assert unrepeated[query] == tokens[query] not in unrepeated[:query]


def test_varied_probes_differ_in_start_and_distance_and_classic_ones_do_not():
    varied, classic = (
        Settings(kind).fitted(vocabulary(99), 99).draw() for kind in ("varied", "classic")
    )
    assert len(set(varied.distances)) == len(set(varied.first_run)) == 8
    assert classic.tokens.shape == (8, 49)
    assert np.array_equal(classic.tokens[:, 1:25], classic.tokens[:, 25:])


def test_confirmation_probes_are_new_and_more_probes_extend_fewer():
    recipe = Settings().fitted(vocabulary(99), 99)
    assert np.array_equal(recipe.draw(count=20).tokens[:8], recipe.draw().tokens)
    assert not {*map(bytes, recipe.draw().tokens)} & {
        *map(bytes, recipe.draw(Purpose.CONFIRM).tokens)
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"length": 60}, "context is 99. Use --length 48"),
        ({"length": 40}, "Use --length 29"),
        ({"sequences": 0}, "at least 1"),
        ({"sequences": 10**7}, "limit"),
        ({"probe": "odd"}, "varied, classic"),
    ],
)
def test_impossible_probes_are_refused(options, cause):
    with pytest.raises(HeadsmithError, match=cause):
        Settings(**options).fitted(vocabulary(30), 99)


@pytest.mark.parametrize(
    ("freedom", "t"), [(1, 12.706), (2, 4.303), (3, 3.182), (7, 2.365), (60, 2.0)]
)
def test_t_quantiles_match_the_tables(freedom, t):
    assert t_quantile(freedom) == pytest.approx(t, rel=0.002)


def test_an_interval_by_hand():
    found = estimate(np.array([1.0, 2.0, 6.0]))  # the variance is 7, with 2 degrees of freedom
    assert (found.value, found.half_width) == pytest.approx((3, 4.303 * (7 / 3) ** 0.5), abs=1e-3)


def test_intervals_cover_the_truth_19_times_in_20():
    random = np.random.default_rng(0)
    bottoms = random.normal(9, 1, (2000, 8))
    tops = 0.6 * bottoms + random.normal(0, 1, bottoms.shape)
    assert np.mean([e.low < 9 < e.high for e in map(estimate, bottoms)]) == pytest.approx(
        0.95, abs=0.015
    )
    assert np.mean([e.low < 0.6 < e.high for e in map(ratio, tops, bottoms)]) == pytest.approx(
        0.95, abs=0.015
    )


@pytest.mark.parametrize("truth", [0.001, 0.01, 0.05, 0.5, 0.995])
def test_the_interval_of_a_share_covers_rare_events(truth):
    hits = np.random.default_rng(0).binomial(23, truth, (2000, 8)) / 23
    assert np.mean([e.low < truth < e.high for e in (share(row, 23) for row in hits)]) > 0.92


def test_heads_are_strings():
    assert parse_heads("7.10, 7.1+7.10", 8, 12) == [Head(7, 10), Head(7, 1)]
    for bad, cause in ((7.1, "as a string"), ("L7H1", "not a head"), ("8.0", "no head 8.0")):
        with pytest.raises(HeadsmithError, match=cause):
            parse_heads(bad, 8, 12)
