"""Summaries of whole sentences, and lengths in sentences and words."""

import itertools
import random
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_cbsum import CbsumError, Summarizer, TrainedModel
from fairseq_cbsum.summarize import Options
from fairseq_cbsum.summarize.extraction import extract, read_candidates
from fairseq_cbsum.summarize.summarizer import sentence_scores, summarize_texts
from fairseq_cbsum.text.sentences import UNREADABLE, Paragraph

pytestmark = pytest.mark.filterwarnings("ignore:.*(outside the model's vocabulary|only its start)")

ROOT = Path(__file__).parents[2]
ARTICLE = (ROOT / "examples/article.txt").read_text()
FACT = (
    "A powerful earthquake killed at least 240 people in Peru on Monday and destroyed the city of "
    "Arequipa, officials said."
)


@pytest.fixture(scope="module")
def news():
    return Summarizer.from_pretrained(device="cpu")


@pytest.fixture(scope="module")
def without_selector():
    return Summarizer.from_pretrained(ROOT / "tests/fixtures/export-1/model", device="cpu")


def one(summarizer, text, **options):
    (summary,) = summarizer.summaries(text, **options)
    return summary


PIECES = st.text(st.characters(), max_size=8) | st.sampled_from(
    [*ARTICLE.split(". "), *" \n\r\x85\u2028\ud800。", ". ", " . ", "\n\n", "e\u0301", "(CNN) -- "]
)


@given(st.lists(PIECES, max_size=25).map("".join), st.none() | st.integers(1, 40), st.booleans())
def test_each_span_is_its_sentence(news, without_selector, text, max_words, has_selector):
    summarizer = news if has_selector else without_selector
    found = one(summarizer, text, whole_sentences=True, max_words=max_words)
    for (start, end), sentence in zip(found.spans, found.sentences, strict=True):
        assert sentence == " ".join(filter(None, map(str.strip, text[start:end].splitlines())))
        assert text[start:end] == text[start:end].strip() != ""
    borders = [0, *itertools.chain(*found.spans), len(text)]
    assert borders == sorted(borders)
    assert [0 <= score <= 1 for score in found.scores] == [True] * len(found.spans)
    assert len(" ".join(found.sentences).split()) <= (max_words or len(text))
    assert found.spans or found.is_cut_short or UNREADABLE in text or not re.search("[a-z]", text)


def test_wrapped_lines_and_a_batch_change_nothing(news):
    wrapped = "\r\n\r\n".join(textwrap.fill(x, 60) for x in ARTICLE.split("\n\n"))
    alone = one(news, ARTICLE)
    in_batch, empty, _ = news.summaries([wrapped, " ", FACT * 70])
    assert in_batch.sentences == alone.sentences == [ARTICLE[a:b] for a, b in alone.spans]
    assert in_batch.scores == pytest.approx(alone.scores, abs=1e-4)
    assert (empty.text, empty.spans) == ("", [])


def test_a_summary_holds_only_prose(news):
    prose = [FACT, "Rescue teams from three countries are searching the ruins for survivors."]
    page = [
        "Earthquake in Peru leaves hundreds dead and a city in ruins",
        "By Ana Example, Staff Writer",
        f"LIMA, Peru (Agency) -- {prose[0]}",
        "Photo: The earthquake destroyed the cathedral of Arequipa. It stood for 300 years.",
        "The mayor of Arequipa (left) visits the ruins after the earthquake on Monday.",
        prose[1],
        "Subscribe to our newsletter for more on the earthquake in Peru.",
    ]
    assert one(news, "\n\n".join(page), num_sentences=9).sentences == prose


def test_a_pronoun_comes_only_after_the_sentence_that_it_refers_to(news):
    dull, dangling = "Tom Example was there too.", f"He said that {FACT[0].lower()}{FACT[1:]}"
    text = f"{ARTICLE}\n{dull} {dangling}"
    summaries = [one(news, text, num_sentences=count).sentences for count in range(1, 14)]
    assert dangling in summaries[-1]
    assert all(dull in summary for summary in summaries if dangling in summary)


@pytest.mark.parametrize(
    ("gap", "score", "asked", "expected"),
    [
        (1, 0.13, None, 2),
        (1, 0.3, None, 3),
        (1, 0.13, 3, 3),
        (0, 0.13, None, 3),
        (0, 0.1, None, 2),
    ],
)
def test_a_last_pick_that_adds_little_is_taken_only_on_request(gap, score, asked, expected):
    rescue = "Rescue teams pulled 30 survivors from the ruins of a school in Arequipa on Tuesday."
    dull = (
        "Cafes near Cusco's old market usually serve their guests one breakfast with warm bread, "
        "two boiled eggs or some fruit, plus strong black coffee."
    )
    model, text = TrainedModel.load(), f"{FACT} {rescue} {'Nobody knew what to do. ' * gap}{dull}"
    document = read_candidates(text, model.splitter())
    document.logits = np.array([1.0, 1, *[-9] * gap, -1])
    document.word_scores = dict(enumerate(np.full(len(x.words), score) for x in document.sentences))
    assert len(extract(model, document, Options(num_sentences=asked)).sentences) == expected


def test_a_sentence_that_cannot_be_chosen_is_not_judged(monkeypatch):
    model, judged = TrainedModel.load(), []
    monkeypatch.setattr("fairseq_cbsum.text.wording.gap_weight", lambda x: judged.append(x) or 0)
    rescue = "Rescue teams pulled 30 survivors from the ruins of a school on Tuesday."
    text = f"{FACT} Nobody knew what to do. {rescue} Cafes usually serve warm bread."
    document = read_candidates(text, model.splitter())
    document.logits = np.array([1.0, -9, 1, -9])
    assert extract(model, document, Options(num_sentences=2)).sentences == [FACT, rescue]
    assert judged == [rescue]


def test_a_fact_at_the_end_of_a_long_document_can_be_chosen(news):
    rng, things = random.Random(1), ["agenda", "budget", "calendar", "minutes", "schedule"]
    dull = [
        f"The committee then looked at the {rng.choice(things)} and at item {n} of its list."
        for n in range(500)
    ]
    found = one(news, " ".join([*dull, FACT, *dull[:3]]))
    assert FACT in found.sentences
    assert not found.is_truncated


@pytest.mark.parametrize("whole", [True, False])
def test_lengths_in_sentences_and_words(news, whole):
    for count in (1, 2, 4):
        found = one(news, ARTICLE, whole_sentences=whole, num_sentences=count)
        assert (len(found.sentences), found.is_cut_short) == (count, False)
    found = one(news, ARTICLE, whole_sentences=whole, num_sentences=3, max_words=30)
    assert 10 < len(found.text.split()) <= 30
    assert found.text.endswith(".")
    assert found.is_cut_short
    found = one(news, ARTICLE, whole_sentences=whole, max_words=4)
    assert (len(found.text.split()), found.is_cut_short) == (4, True)
    assert found.text == f"{found.sentences[0]}…"


def test_few_words_give_the_start_of_the_best_sentence(news):
    text = f"{FACT} Schools are shut today. Rescue teams are searching the ruins for survivors."
    assert news.summarize(text, max_words=8) == " ".join(FACT.split()[:8]) + "…"


@pytest.mark.parametrize("retraction", ["That was false.", "But the report has been withdrawn."])
def test_a_retracted_sentence_never_stands_alone(news, retraction):
    text = (
        f"{FACT} {retraction} Only a weak tremor was felt in the south of Peru. Schools are open."
    )
    limits = [{"num_sentences": n} for n in (1, 2, 3)] + [{"max_words": n} for n in (5, 22, 60)]
    summaries = [news.summarize(text, **limit) for limit in [*limits, {}]]
    assert all(f"{FACT} {retraction}" in x or "powerful" not in x for x in summaries)
    assert all(summaries)
    assert FACT in summaries[-1]
    assert len(summaries[4].split()) <= 22


@pytest.mark.parametrize("options", [{}, {"whole_sentences": False}, {"guided": True}])
def test_no_mode_takes_marked_or_unreadable_text(options):
    own = "The harbour board will close the north pier for the whole winter."
    holed = f"An earthquake of {UNREADABLE} killed hundreds of people on Monday, officials said."
    paragraphs = [Paragraph(FACT, "quoted mail"), Paragraph(holed), Paragraph(own)]
    (found,) = summarize_texts(TrainedModel.load(), [paragraphs], Options(**options))
    assert "north pier" in found.text
    assert "earthquake" not in found.text


def test_each_sentences_score_is_that_of_the_record(news):
    scores = {(a, b): x for a, b, x in sentence_scores(TrainedModel.load(), ARTICLE)}
    found = one(news, ARTICLE)
    assert [scores[span] for span in found.spans] == pytest.approx(found.scores)
    assert len(scores) > len(found.spans)


def test_whole_sentences_fill_the_words_that_they_are_given(news):
    found = one(news, ARTICLE, max_words=100)
    assert 85 < len(found.text.split()) <= 100
    assert not found.is_cut_short


@pytest.mark.parametrize("option", ["beam", "max_len", "splice_penalty", "max_source_positions"])
def test_an_option_of_the_search_asks_for_the_pointer(news, option):
    found = one(news, ARTICLE, **{option: 9})
    assert found.spans is None
    assert found == one(news, ARTICLE, whole_sentences=False, **{option: 9})


def test_without_a_selector_the_pointers_attention_chooses(without_selector):
    facts = ["The river Votubax burst its banks near Pitagix on Monday after days of rain."]
    facts.append("Crews cleared 40 homes overnight.")
    text = f"Buses to Fodax ran as usual. {facts[0]} Shops in Kelu stayed open. {facts[1]}"
    found = one(without_selector, text, whole_sentences=True, num_sentences=4)
    ranked = [x for _, x in sorted(zip(found.scores, found.sentences, strict=True), reverse=True)]
    assert set(ranked[:2]) == set(facts)


def test_the_selector_guides_the_pointer(news):
    text = " ".join(["The committee then looked at its agenda."] * 40 + [FACT])
    assert "earthquake" not in news.summarize(text, whole_sentences=False)
    assert "earthquake killed at least 240" in news.summarize(text, guided=True)
    # The name is outside the vocabulary, so only copying can write it.
    assert "Arequipa" in news.summarize(FACT, copy_threshold=0)
    assert "Arequipa" not in news.summarize(FACT, copy_threshold=100)


def test_options_that_cannot_work_are_refused(news, without_selector):
    for summarizer, options, message in [
        (news, {"whole_sentences": True, "beam": 2}, "beam is for the pointer decoder"),
        (news, {"whole_sentences": "no"}, "must be True or False"),
        (news, {"num_sentences": 0}, "--num-sentences must be"),
        (without_selector, {"guided": True}, "needs a model with a selector"),
    ]:
        with pytest.raises(CbsumError, match=message):
            summarizer.summarize(ARTICLE, **options)


def test_python_warns_of_another_language(news):
    with pytest.warns(UserWarning, match="is the text in the language"):
        news.summarize("Der Stadtrat beschloss am Dienstag, den alten Bahnhof wieder zu öffnen.")


OTHERS = "The weather was mild that day. Lunch was served in the hall."
DISCLAIMER = "If you are not the recipient, tell the sender. Its content is confidential."


@pytest.mark.parametrize(
    "lead",
    [
        "The builder accepts no liability for the collapse that killed nine workers, it said.",
        "Published in a journal this week, a study links the factory to the deaths of fish.",
        "Wolves were last seen here in 1890, but a pack has now settled in the valley.",
    ],
)
def test_a_lead_that_sounds_like_a_notice_or_a_caption_is_taken(news, lead):
    assert news.summarize(f"{lead} {OTHERS}", num_sentences=1) == lead


@pytest.mark.parametrize(
    "page",
    [
        ["Hi Bo,", FACT, "Ann Lee", DISCLAIMER],
        ["Thank you for all of your help with this.", FACT],
        ["A report to the county by Orr and Sons, May 2021.", "Results", FACT],
        ["Ann Lee of the river board, and Bo Chen of the water works, " * 3, "Abstract", FACT],
        ["Myth 2", "Earthquakes happen only in hot weather, when the ground is dry.", FACT],
    ],
)
def test_courtesies_disclaimers_covers_and_myths_fill_no_summary(news, page):
    assert news.summarize("\n\n".join(page)) == FACT


def test_a_list_or_the_quoted_mail_beats_a_courtesy(news):
    decided = "We agreed on these:\n- A new roof\n- Two more desks"
    assert news.summarize(f"{decided}\n\nThanks for coming along.") == decided.replace("\n", " ")
    mail = [Paragraph("Looping in Dana."), Paragraph(FACT, "quoted mail")]
    assert [x.text for x in summarize_texts(TrainedModel.load(), [mail], Options())] == [FACT]


def test_a_wide_beam_is_refused_only_in_a_large_batch(news):
    assert news.summarize(FACT, beam=200, batch_size=5000, max_len=5)
    with pytest.raises(CbsumError, match="lower --beam or --batch-size"):
        news.summarize([FACT] * 60, beam=900, batch_size=5000)
