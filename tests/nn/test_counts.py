"""The embedding of word counts."""

import itertools

import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from fairseq_cbsum.nn.encoder import occurrences


def kinds(keys):
    return [2 * (min(keys.count(x), 10) - 1) + (keys.index(x) == i) for i, x in enumerate(keys)]


@given(st.lists(st.lists(st.integers(4, 7), min_size=1, max_size=40), min_size=1, max_size=3))
def test_each_text_is_counted_by_itself(texts):
    for text, of_words, of_bigrams in zip(texts, *occurrences(tiny.padded(texts)), strict=True):
        assert of_words[: len(text)].tolist() == kinds(text)
        assert of_bigrams[: len(text)].tolist() == kinds([*itertools.pairwise([None, *text])])


def test_the_encoder_can_tell_a_repeated_unknown_word_from_two_different_ones():
    words = torch.tensor([[5, 900, 6, 900], [5, 900, 6, 901]])
    for word_counts in (False, True):
        states = tiny.make_model(word_counts=word_counts).encoder(words).states
        assert torch.allclose(*states, atol=1e-6) != word_counts
