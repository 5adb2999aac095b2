import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import replication_lib as rl
from replication_lib.methods.synthetic import structure
from replication_lib.methods.synthetic.replacement import without_repeats
from replication_lib.methods.synthetic.summary import summary
from replication_lib.methods.synthetic.text_rows import TextRows, cut_into_rows, draw_documents

ROWS = arrays(np.int64, st.tuples(st.integers(1, 3), st.integers(1, 14)), elements=st.integers(0, 3), fill=st.nothing())
LENGTHS = st.integers(1, 4)
GENERATORS = st.sampled_from(["kept", "uniform", "observed", 0.5])


def repeats(row, n):
    """Return (earlier start, later start) for every two equal n-grams."""
    starts = range(len(row) - n + 1)
    return [(a, b) for b in starts for a in range(b) if list(row[a : a + n]) == list(row[b : b + n])]


@settings(max_examples=100)
@given(ROWS, LENGTHS)
def test_the_mask_fraction_and_offsets_agree_with_brute_force(rows, n):
    mask, offsets = np.zeros(rows.shape, bool), np.zeros(rows.shape, int)
    for number, row in enumerate(rows):
        for earlier, later in repeats(row, n):
            mask[number, earlier : earlier + n] = mask[number, later : later + n] = True
            offsets[number, later + n - 1] = later - earlier  # the latest earlier occurrence comes last
    assert (rl.sequence_mask(rows, n) == mask).all()
    assert (structure.repetition_offsets(rows, n) == offsets).all()
    assert rl.repetition_fraction(rows, n) == (offsets > 0).mean()


@settings(max_examples=100)
@given(ROWS, LENGTHS, GENERATORS, GENERATORS)
def test_every_repeat_survives_and_a_kept_population_is_untouched(rows, n, sequence, non_sequence):
    before, mask = rows.copy(), rl.sequence_mask(rows, n)
    replaced = rl.replace_tokens(rows, sequence, non_sequence, vocab_size=1000, n=n)
    assert (rows == before).all()
    for old, new in zip(rows, replaced, strict=True):
        assert set(repeats(old, n)) <= set(repeats(new, n))
    for generator, inside in [(sequence, mask), (non_sequence, ~mask)]:
        if generator == "kept":
            assert (replaced[inside] == rows[inside]).all()
        if generator == "observed":
            assert set(replaced[inside]) <= set(rows[inside])


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        ("AAAA", "aaaa"),
        ("ABCxABCyBC", "abcdabcebc"),
        ("ABxBCyABC", "abcbdeabd"),
        ("ABAC", "abcd"),
        ("ABxAByA", "abcabde"),
    ],
)
def test_only_what_repeats_force_is_tied(row, shape):
    (new,) = rl.replace_tokens([list(row.encode())], "uniform", "uniform", vocab_size=10**9).tolist()
    assert "".join(chr(ord("a") + list(dict.fromkeys(new)).index(token)) for token in new) == shape


def test_each_generator_draws_at_its_own_frequencies_across_chunks(monkeypatch):
    monkeypatch.setattr(structure, "_CHUNK_TOKENS", 700)
    rows = np.array([[0, 0, 0, 0, 5, 6, 7]] * 3000 + [[1, 1, 1, 1, 5, 6, 8]] * 1000)
    observed = rl.replace_tokens(rows, "observed", "observed", vocab_size=10)
    assert stats.chisquare(np.bincount(observed[:, 0]), [3000, 1000]).pvalue > 0.001
    assert stats.chisquare(np.bincount(observed[:, 4:].ravel())[5:], [4000, 4000, 3000, 1000]).pvalue > 0.001
    mixed = rl.replace_tokens(rows, 0.25, "uniform", vocab_size=10)
    assert stats.chisquare(np.bincount(mixed[:, 0]), [2350, 850, *[100] * 8]).pvalue > 0.001
    assert stats.chisquare(np.bincount(mixed[:, 4:].ravel())).pvalue > 0.001
    assert (mixed[:100] != mixed[100:200]).any()
    assert (mixed == rl.replace_tokens(rows, 0.25, "uniform", vocab_size=10)).all()
    assert (mixed != rl.replace_tokens(rows, 0.25, "uniform", vocab_size=10, seed=1)).any()


def test_huge_ids_and_long_ngrams_repeat_where_small_ids_do():
    rows = np.random.default_rng(0).integers(2, size=(4, 200))
    for n in (2, 9):
        assert (rl.sequence_mask(rows * 2**62, n) == rl.sequence_mask(rows, n)).all()
        assert (rl.sequence_mask(rows * (2**30 - 1), n) == rl.sequence_mask(rows, n)).all()


def test_any_integer_type_or_layout_gives_the_same_rows():
    rows = np.random.default_rng(0).integers(4, size=(20, 12))
    for other in (rows.astype(np.uint8), rows.astype(np.uint64), np.asfortranarray(rows), rows.tolist()):
        assert (rl.replace_tokens(other) == rl.replace_tokens(rows)).all()
    assert rl.replace_tokens(rows[:0]).shape == rl.sequence_mask(rows[:0]).shape == (0, 12)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([1, 2, 3], {}, r"\[row, position\]"),
        ([[1.5]], {}, "token ids"),
        ([[1], [1, 2]], {}, "differ in length"),
        ([[50_000]], {}, "vocab_size is 8,192"),
        ([[1]], {"sequence": "unifrom"}, 'Did you mean "uniform"'),
        ([[1]], {"non_sequence": 2}, "from 0"),
        ([[1]], {"n": 0}, "n must be"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.replace_tokens(rows, **options)


@settings(max_examples=100)
@given(ROWS, LENGTHS)
def test_the_control_has_no_repeat_and_spares_rows_that_had_none(rows, n):
    for old, new in zip(rows, without_repeats(rows, 500, 0, n), strict=True):
        assert not repeats(new, n)
        assert repeats(old, n) or (old == new).all()


def test_the_summary_counts_chance_repeats_and_shifts():
    original, rows = np.array([[1, 2, 1, 2, 3, 4, 5, 6, 7]]), np.array([[1, 2, 1, 2, 3, 4, 5, 3, 4]])
    expected = {"chance_repeats": 1, "lost_repeats": 0, "offset_shift": 0.5, "per_row_shift": 1, "divergence": 1}
    assert {name: summary(original, rows, 2)[name] for name in expected} == pytest.approx(expected)


def test_the_notebooks_distributions_add_up_to_its_summaries(smoke_run):
    run = rl.load_run(smoke_run[0])
    totals = run.table("synthetic_summaries").set_index("condition")
    for condition, rows in run.table("synthetic_distributions").groupby("condition"):
        counts = {name: part.set_index("x")["count"] for name, part in rows.groupby("statistic")}
        repetitions = pytest.approx(totals.tokens[condition] * totals.repetition_fraction[condition])
        assert counts["offset"].sum() == counts["per_column"].sum() == repetitions
        assert counts["per_row"] @ counts["per_row"].index == repetitions
        assert counts["sequence_tokens"].is_monotonic_decreasing


@settings(max_examples=100)
@given(st.lists(st.text("ab ", max_size=8)), st.integers(8, 30))
def test_the_draw_of_documents_is_a_prefix_of_one_shuffle_in_any_order(documents, characters):
    everything, drawn = draw_documents(documents, 10**6, 0), draw_documents(documents[::-1], characters, 0)
    assert sorted(everything) == sorted({text for text in documents if text.strip()})
    assert drawn == [text for place, text in enumerate(everything) if sum(map(len, everything[:place])) < characters]


def test_no_held_out_row_is_a_training_row_and_the_text_is_whole(documents):
    text = TextRows.of(cut_into_rows(["=" * 3000, *documents[:30], "=" * 3000], 256, 16))
    assert len(text.held_out)
    assert not {tuple(row) for row in text.held_out} & {tuple(row) for row in text.training}
    assert documents[20] in text.tokenizer.decode(text.training.ravel().tolist())
