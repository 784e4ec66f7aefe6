"""Finding a document's sentences, and telling which can stand in a summary."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cbsum.text.cues import Need, needs
from fairseq_cbsum.text.prose import dateline_length, is_prose
from fairseq_cbsum.text.spans import on_one_line, paragraphs


def sentences(text, **options):
    return [on_one_line(text[a:b]) for spans in paragraphs(text, **options) for a, b in spans]


@given(st.text(st.characters() | st.sampled_from([*" \n\r.?aB。"])), st.booleans())
def test_the_sentences_lose_no_letter(text, is_tokenized):
    found = "".join(sentences(text, is_tokenized=is_tokenized))
    # The only letters that may go are those that number a list, which stand in brackets.
    assert "(" in text or [*filter(str.isalpha, found)] == [*filter(str.isalpha, text)]


def test_wrapped_lines_are_joined_but_not_to_a_heading_or_a_list():
    text = (
        "Floods close the road\n"
        "The road from the harbour to the old town was closed on\n"
        "Monday after two days of rain. The council said that Mr.\n"
        "Example would inspect it as soon as the water has gone.\n"
        "1. Take the bus.\n2. Walk.\n\nSome advice\n\nstay at home."
    )
    assert sentences(text) == [
        "Floods close the road",
        "The road from the harbour to the old town was closed on Monday after two days of rain.",
        "The council said that Mr. Example would inspect it as soon as the water has gone.",
        *("Take the bus.", "Walk.", "Some advice", "stay at home."),
    ]


def test_tokenised_sentences_end_at_a_stop_that_stands_alone():
    expected = ["mr. lee left .", "`` why ? '' he asked . ''", "go !", "now"]
    assert sentences(" ".join(expected), is_tokenized=True) == expected


@pytest.mark.parametrize(
    "dateline",
    ["", "(CNN)", "(CNN) -- ", "Paris, France (AP) — ", "LEEDS - ", "SALEM, Ore., May 2 -- "],
)
def test_a_dateline_is_left_out(dateline):
    assert dateline_length(f"{dateline}The mayor (Labour) has resigned.") == len(dateline)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("By Monday, the river had left the town.", True),
        ("The bridge was built in 1902.[3]", True),
        ("桥梁将于明年春天重新开放。", True),
        ("By Jane Doe, who writes on transport.", False),
        ("The Rise And Fall Of The Railway.", False),
        ("Figure 2: The number of passengers by year.", False),
        ("The mayor, pictured in May, opened the station.", False),
        ("John Roe contributed to this report.", False),
        ("for (i = 0; i < count; i++) { total += size[i]; }", False),
        ("Discussion at https://example.org/issue/1.", False),
        ("Bridges and tunnels of the north ........ 12", False),
    ],
)
def test_what_is_prose(text, expected):
    assert is_prose(text) == expected


@pytest.mark.parametrize(
    ("text", "dangles"),
    [
        ("He left on Monday.", True),
        ("This is why the road closed.", True),
        ("In 2009, she moved to Leeds.", True),
        ('"We will win," he said.', True),
        ("Police arrested him on Monday.", True),
        ("The latest to do so is a bakery.", True),
        ("There, the road was closed.", True),
        ("One which stands out is from 1991.", True),
        ("There is no road to the farm.", False),
        ("The driver said that he was late.", False),
        ("This paper describes the method.", False),
        ("Those who came were fed.", False),
    ],
)
def test_a_sentence_needs_the_one_that_it_refers_to(text, dangles):
    assert (Need((0,), -math.inf) in needs(["It rained.", text])[1]) == dangles


def test_a_definite_noun_needs_the_sentence_that_last_brought_it_in():
    texts = ["Ann wrote a letter.", "Bob sent a letter too.", "It rained.", "The letter was lost."]
    assert [need.earlier for need in needs(texts)[3]] == [(2,), (1,)]
