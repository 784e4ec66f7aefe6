"""Finding a document's sentences, and telling which can stand in a summary."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cbsum.text.prose import (
    is_prose,
    read_sentences,
)
from fairseq_cbsum.text.sentences import UNREADABLE, Paragraph
from fairseq_cbsum.text.wording import cue_weight, gap_weight, needs_of, retracts


def sentences(text, **options):
    return [sentence.text for sentence in read_sentences(text, **options)]


def prose(text):
    return [sentence.text for sentence in read_sentences(text) if sentence.is_prose]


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
    [
        "(CNN)",
        "(CNN) -- ",
        "Paris, France (AP) — ",
        "LEEDS - ",
        "ROME — ",
        "SALEM, Ore., May 2 -- ",
    ],
)
def test_a_dateline_is_left_out_only_at_the_start(dateline):
    first = "The mayor (Labour) has resigned in Leeds."
    assert prose(f"A title\n\n{dateline}{first}") == [first]
    assert " ".join(sentences(f"{first}\n\n{dateline}{first}")) == f"{first} {dateline}{first}"


@pytest.mark.parametrize(
    "text",
    [
        "COVID–19 cases doubled in the county last week.",
        "PARIS–Dakar drivers set off on Monday.",
        "MYTH - Vaccines cause the illness that they prevent.",
        "SATIRE (Reuters) — The mayor has sold the town hall.",
        "WARNING — Do not open the valve.",
        "UNCONFIRMED (Draft) -- The plant will close in May.",
        "CORRECTION, May 2 — The plant will stay open.",
        "Example (EXM)'s shares rose by a tenth.",
        "(Satire) The mayor has sold the town hall.",
        "The Associated Press (AP) — America's oldest agency — has moved.",
        "Advanced Placement (AP) Biology is taught in most schools.",
        "1. FC Ollen won the cup on Sunday.",
    ],
)
def test_what_only_looks_like_a_dateline_or_a_list_stays(text):
    assert " ".join(sentences(text)) == text


def test_marked_paragraphs_count_only_without_running_text():
    own, other = "The pier will close in May.", "Ferries will leave from the dock."
    for mark in ("quoted mail", "small print", "running head", "code", "page furniture", "heading"):
        assert prose([Paragraph(other, mark), Paragraph(own)]) == [own]
    assert prose([Paragraph("No, never."), Paragraph(other, "quoted mail")]) == ["No, never."]
    assert prose([Paragraph("FYI"), Paragraph(other, "quoted mail")]) == [other]
    assert prose([Paragraph(own, "table cell"), Paragraph(other)]) == [other]
    assert prose([*[Paragraph(own, "table cell")] * 2, Paragraph(other)]) == [own, own, other]
    assert prose(f"The dose is {UNREADABLE} mg a day.") == []


def test_a_signature_loses_but_what_follows_it_counts():
    own, slogan = "The pier will close in May.", "We have built piers since 1902."
    after = "P.S. The ferry will still run."
    assert prose("\n\n".join([own, "Kind regards,", "Ann", slogan, after]))[-1].endswith("run.")
    assert prose("\n\n".join([own, "Kind regards,", "Ann", slogan])) == [own]


def test_a_block_of_authors_above_a_heading_is_no_sentence():
    authors = "Ann Lee of the river board and Bo Chen of the institute for water, " * 2 + "Orrin"
    finding = "Nitrate in the river rose by a third between 2019 and 2023."
    heading = Paragraph("Abstract", "heading")
    assert prose([Paragraph(authors), heading, Paragraph(finding)]) == [finding]
    assert prose([Paragraph(finding), Paragraph(authors), heading]) == [finding, authors]


def test_a_reports_cover_and_notices_are_no_prose():
    finding = "Nitrate in the river rose by a third between 2019 and 2023."
    front = [
        "Water quality in the valley of the Orrin and its lakes",
        "Prepared for the county council by Example Consulting.",
        "No part of this publication may be reproduced without written permission.",
        "The authors accept no liability for any loss that arises from its use.",
        "Disclaimer",
        "Readers should make their own enquiries before they act on any of it.",
    ]
    assert prose("\n\n".join([*front, finding])) == [finding]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("That was wrong.", True),
        ("It did not.", True),
        ("Update: The road is open.", True),
        ("However, it has now been called off.", True),
        ("The concert has since been cancelled.", True),
        ("The company denies this.", True),
        ("In fact, there is no such plan.", True),
        ("Police said that the figure was incorrect.", True),
        ("Forty flights were cancelled.", False),
        ("However, the road is open again.", False),
        ("It was not the first flood of the year.", False),
    ],
)
def test_what_retracts_the_sentence_before(text, expected):
    assert retracts(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("By Monday, the river had left the town.", True),
        ("The bridge was built in 1902.[3]", True),
        ("The bridge was built in 1902.¹²", True),
        ("Er sagte: „Die Brücke bleibt offen.“", True),
        ("The error stays small while |w| is below one.", True),
        ("[docs]: the guide to the bridge and to the old ferry.", False),
        ("The bridge carries nothing today—all rights reserved.", False),
        ("The bridge | the ferry | the old road to the farm.", False),
        ("This report finds that the council did not follow its own advice.", True),
        ("The court found the maker liable under its warranty.", True),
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
    assert (gap_weight(text) == -math.inf) == dangles


@pytest.mark.parametrize(
    "text", ["Mail {}, as ever, if the roof leaks.", "{} is where to write if the roof leaks."]
)
def test_a_cue_counts_wherever_a_word_starts(text):
    plain = cue_weight(text.format("Ann"))
    for cue in ("Above", "(below)", "a@b.org", "https://b.org"):
        assert cue_weight(text.format(cue)) == pytest.approx(plain - 1.5)
    assert cue_weight(text.format("Furbelow")) == plain


def test_a_definite_noun_needs_the_sentence_that_last_brought_it_in():
    texts = ["Ann wrote a letter.", "Bob sent a letter too.", "It rained.", "The letter was lost."]
    assert [need.earlier for need in list(needs_of(texts))[3]] == [(1,)]
