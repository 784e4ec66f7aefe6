"""Where sentences end in prose."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_cbsum.text.sentences import split_prose

# A bar marks each end, and is no part of the text.
TEXTS = {
    "en": [
        "The lock opened at 7 a.m. Friday and shut at noon.| Nobody complained.",
        "Polls close at 8:30 p.m. CET across the region.| The count starts at 9 p.m.| Most stay.",
        "It starts at 5 P.M. London time, and at 6 p.m. March 3 it ends.| Come early.",
        "The mill shut.|Its owner left in 1998.|Nobody in Leeds.|It's sold, they said.",
        "Write to desk@Example.Org or see example.com today.| It runs on ASP.NET and Node.js.",
        "The class of '09 met.| It was late.| The teachers' room was shut.| They left.",
        'Cut a 6" strip.| Fold it.| Add a 5\' 2" rod.| Glue both.',
        "Okafor et al. [2021] weighed the eels.| Lind et al. (2019) did not.| See Fig. 3 for it.",
        "It rained.[3]| The river rose.[4][5]| It held 10⁶ eels.¹²| Nobody came.",
        '"We are done. We go home," she said.| "Is it far?" he asked.| Nobody knew.',
        '"We are done," she said.| "Go home.| "Now," she added.',
        "'We are done. It's late,' she said.| The players' bus left.",
        "Gov. Ito met Sen. J. K. Moor in the U.S. on Jan. 5.| The U.S. Senate voted.",
        "Two things are open: 1) The price and 2) The date.| eBay said so.",
        "It fell (by half. Nobody knows why) in May.| (It rose again.)| That was all.",
        "it rained.| we left.",
    ],
    "de": [
        "Die Kirche stammt aus dem 13. Jahrhundert.| Sie brannte 1712.| Er wurde 80.| Alle kamen.",
        "Zum 2. Mal feiert sie ihren 40. Geburtstag.| Im 18. und 19. Jahrhundert wuchs der Ort.",
        "Hr. Ott sagte: „Gut. Wir gehen.“| Am 3. Mai kam z. B. Dr. Lang.",
    ],
    "fr": ["Mme. Roy est là.| « Oui. Je pars. »| Élise rit."],
    "hi": ["यह है।| वह है।"],
    "zh": ["河水上涨了3.5米。|iPhone坏了！|“好。走吧。”|他说。"],
}


@pytest.mark.parametrize(("lang", "text"), [(x, text) for x in TEXTS for text in TEXTS[x]])
def test_sentences_are_whole(lang, text):
    expected = [sentence.strip() for sentence in text.split("|")]
    assert list(split_prose(text.replace("|", ""), lang)) == expected


def test_a_long_line_is_split_as_its_parts_are():
    sentences = ["Dr. Ott left at 9 p.m. Monday.", "The U.S. Senate met.", "It rained."] * 400
    assert list(split_prose(" ".join(sentences), "en")) == sentences


@settings(max_examples=500)
@given(st.text("aAé. .!?\"'“”«»([1])…。河\u2028\xa0;-"), st.sampled_from([*TEXTS, "el"]))
def test_nothing_but_white_space_is_lost(text, lang):
    sentences = list(split_prose(text, lang))
    assert all(sentences)
    assert "".join("".join(sentences).split()) == "".join(text.split())
