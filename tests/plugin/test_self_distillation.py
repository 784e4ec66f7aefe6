"""The teacher of `examples/self_distillation`. Its plan runs with the other plans."""

import importlib.util
import itertools
from pathlib import Path

import numpy as np

# By its file, since importing the package would register its criterion in this process.
FILE = Path(__file__).parents[2] / "examples/self_distillation/teacher.py"
teacher = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("t", FILE))
spec.loader.exec_module(teacher)

RIVER, HOMES = "the river rose over its banks on monday .", "crews cleared forty homes by noon ."
DULL = ["buses ran as usual all week .", "a cat sat in some window ."]


def taken(chances, lead_penalty=0.0):
    sentences = [text.split() for text, _ in chances]
    number = np.repeat(range(len(sentences)), [*map(len, sentences)])
    scores = np.array([chance for _, chance in chances], np.float32)
    words = [*itertools.chain(*sentences)]
    choice = teacher.best_sentences(words, number, scores, scores[number], lead_penalty)
    return sorted(set(number[choice.is_taken].tolist()))


def test_it_takes_what_is_likely_and_new():
    assert taken([(DULL[0], 0.01), (RIVER, 0.9), (RIVER, 0.3), (HOMES, 0.8)]) == [1, 3]


def test_the_penalty_moves_a_near_tie_out_of_the_lead():
    chances = [(RIVER, 0.3), *((x, 0.01) for x in DULL), (RIVER, 0.29)]
    assert 0 in taken(chances)
    assert taken(chances, 0.05) == [3]


def test_it_takes_no_caption_no_fragment_and_no_pronoun_without_its_sentence_before():
    for text in ("figure 2 : the river rose on monday .", RIVER.removesuffix(" .")):
        assert taken([(HOMES, 0.5), (text, 0.9)]) == [0]
    assert taken([(DULL[0], 0.01), ("he cleared forty homes by noon .", 0.9)]) == [0, 1]
