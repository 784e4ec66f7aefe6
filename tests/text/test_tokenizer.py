"""From raw text to a model's words, and back."""

import difflib
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesTokenizer
from subword_nmt.apply_bpe import BPE

from corpus_files import read
from fairseq_cbsum import CbsumError
from fairseq_cbsum.text.detokenizer import Detokenizer, join_readable
from fairseq_cbsum.text.sentences import split_prose
from fairseq_cbsum.text.subwords import Subwords, check_codes, learn_codes
from fairseq_cbsum.text.tokenizer import STYLES, TextSettings, Tokenizer

QUOTE = "“I can’t,” Dr. O'Neil said (twice) — 'AT&T's £5.50' isn't 3% of the U.S. total."
CODES = learn_codes({"banana": 5, "a@@": 9, "@@": 9, "河水上涨": 4}, 20)


def words(text, **settings):
    return " ".join(Tokenizer(TextSettings(**settings)).words(text))


def printed(summary, article, common=("the",), **settings):
    tokens = list(Tokenizer(TextSettings(**settings)).tokens(article))
    detokenizer = Detokenizer(TextSettings(**settings), tokens, common)
    return join_readable(detokenizer.sentences(summary.split()), TextSettings(**settings).lang)


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("moses", "“ I can 't , ” Dr. O 'Neil said ( twice ) — ' AT & T 's £ 5.50 ' isn 't 3 %"),
        ("ptb", "`` I ca n't , '' Dr. O'Neil said ( twice ) -- ' AT&T 's £5.50 ' is n't 3 %"),
        (
            "ptb-escaped",
            "`` I ca n't , '' Dr. O'Neil said -LRB- twice -RRB- -- ` AT&T 's # 5.50 ' is n't 3 %",
        ),
    ],
)
def test_styles_and_finding_them_from_a_corpus(style, expected):
    assert words(QUOTE, style=style) == f"{expected} of the U.S. total ."
    found = TextSettings().like(expected.lower().split())
    assert (found.style, found.lowercase) == (style, True)
    assert not TextSettings().like(expected.split()).lowercase


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("de", "Am 3. Mai kam z.B. Prof. Öz.", "Am 3. Mai kam z.B. Prof. Öz ."),
        ("en", "Am 3. Mai", "Am 3 . Mai"),
        ("ru", "В 2020 г. было «тепло».", "В 2020 г. было « тепло » ."),
        ("zh", "河水上涨了3.5米。iPhone坏了！", "河 水 上 涨 了 3.5 米 。 iPhone 坏 了 ！"),
        ("th", "น้ำท่วม", "น้ำ ท่ ว ม"),
        ("en", "it rained. we left.", "it rained . we left ."),
        ("en", "👩‍👩‍👧 ❤️ \x1b[32ma\x1b[0m\x07soft\xadly DOTMULTI.", "👩‍👩‍👧 ❤️ a softly DOTMULTI."),
    ],
)
def test_languages_and_scripts(lang, text, expected):
    assert words(text, lang=lang) == expected


def test_a_summarys_sentences_are_marked_in_its_language():
    def marked(text, lang):
        return " ".join(Tokenizer(TextSettings(lang=lang)).summary_words(text))

    assert marked("Wer kam am 3. Mai? Dr. Ott.", "de") == "Wer kam am 3. Mai ? Dr. Ott ."
    assert marked("水涨\n人走！\n好", "zh") == "水 涨 。 人 走 ！ 好"
    assert marked('He said "no."\nShe left', "en") == 'He said " no . " She left'


@pytest.mark.parametrize(
    "line",
    ["It opened.", "Why?", "Pourquoi ?", 'He said "no!"', "(So it went.)", "„Nein.“", "Well…",
     "« Oui. »", "水涨了。", "「走吧！」", "पानी बढ़ा।", "لماذا؟", "In the U.S.", "Three things:"],
)  # fmt: skip
@pytest.mark.parametrize("pretokenized", [True, False])
def test_a_raw_summary_gains_no_stop_after_its_own_punctuation(line, pretokenized):
    tokenizer = Tokenizer(TextSettings(), pretokenized)
    for text in f"{line}\n{line}\nThe end", f"{line} {line} The end":
        words = tokenizer.summary_words(text, "It rained, and the river rose.")
        assert "".join(words) == "".join(text.split())


def test_a_bare_line_break_becomes_a_stop_that_is_written_like_the_corpus():
    def marked(text, article):
        return " ".join(Tokenizer(TextSettings(), True).summary_words(text, article))

    assert marked("Up 5%\nMore to come", "It rose, again.") == "Up 5%. More to come"
    assert marked("up 5 %\nwhy ?\nmore", "it rose , again .") == "up 5 % . why ? . more"
    assert marked("It rose.\nWhy?\nMore", "it rose , again .") == "It rose. Why? More"


def test_long_lines_and_rare_spaces_are_split_into_sentences_like_others():
    sentences = ["河水上涨。", "水" * 12_000 + "。", *["人走了！"] * 3_000]
    assert list(split_prose("".join(sentences), "zh")) == sentences
    # sentencex crashes on a space of several bytes before a full stop.
    assert " ".join(split_prose("é…«河U.S\u2028.ß\xa0. A", "el")).replace(" ", "") == "é…«河U.S.ß.A"


def test_a_model_of_tokenised_text_takes_both_kinds():
    settings = {"pretokenized": True, "lowercase": True, "style": "ptb"}
    tokenised = words(QUOTE, **settings)
    assert tokenised.startswith("`` i ca n't , ''")
    assert words(tokenised, **settings) == tokenised
    assert words("A title\n\nIt rose, sadly", **settings) == "a title . it rose , sadly"


SIGNS = st.text("aAn t.,'’\"“(@#&<>/-1£?\n é\u0301河。ー😀\u200d", max_size=30)


@given(
    SIGNS | st.text(st.characters(categories=["L", "M", "N", "P", "S", "Zs"])),
    st.sampled_from(STYLES),
)
def test_no_character_is_lost_and_any_words_can_be_printed(text, style):
    settings = TextSettings(style=style, lowercase=True)
    text = text.replace("\n\n", "\n").replace("\n \n", "\n")
    tokens = list(Tokenizer(settings).tokens(text))
    typed = "".join(Tokenizer(TextSettings(), pretokenized=True).words(text))
    assert "".join(token.typed for token in tokens) == typed
    assert all(token.word.split() == [token.word] for token in tokens)
    assert Tokenizer(settings).words(text) == [token.word for token in tokens]
    if tokens:
        sentences = Detokenizer(settings, tokens, ()).sentences([x.word for x in tokens[::-1]])
        assert all(sentence == " ".join(sentence.split()) != "" for sentence in sentences)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        QUOTE,
        'He left "The Price Is Right" on the day that "Death Row" told of a death.',
        'AT&T put <b>"Zoë’s café"</b> &amp; 👩‍👩‍👧 on the iPhone… Really? Yes: 1/2 of them.',
        "Use <s>, </s>, <pad> or <unk> [sic] at http://example.org/a?b=1 or a@@ b.",
    ],
)
def test_copied_text_comes_back_as_typed(text, style, lowercase):
    settings = {"style": style, "lowercase": lowercase}
    assert printed(words(text, **settings), text, **settings) == text


@pytest.mark.parametrize(("left", "right"), ['""', "“”"])
def test_a_quotation_that_is_left_early_is_closed(left, right):
    article = f"Ann spoke. {left}We won. We sang. We left,{right} she said. Rain fell."
    for summary, expected in [
        ("`` we won . rain fell .", f"{left}We won.{right} Rain fell."),
        ("`` we won . we sang .", f"{left}We won. We sang.{right}"),
    ]:
        assert printed(summary, article, style="ptb", lowercase=True) == expected


@pytest.mark.parametrize(
    ("article", "is_cut_off", "expected"),
    [
        ("She said „no“, and left. Rain fell.", False, "She said „no“, and left. Rain fell."),
        ('She said: “The film "Jaws" won.', False, 'She said: “The film "Jaws" won.”'),
        ('She said: "We won. We sang', True, 'She said: "We won."'),
    ],
)
def test_only_the_quotes_that_stay_open_are_closed(article, is_cut_off, expected):
    settings = TextSettings(style="ptb", lowercase=True)
    tokens = list(Tokenizer(settings).tokens(article))
    found = Detokenizer(settings, tokens, ()).sentences([x.word for x in tokens], is_cut_off)
    assert " ".join(found) == expected


def test_what_is_not_copied_is_put_together_too():
    article = "The mayor of New York spoke. Bolo met McKay. Buses ran. The US helped us."
    summary = (
        "mckay : `` i ca n't pay $ 5 -lrb- 3 % -rrb- '' . why ? . the buses , bolo 's new york"
    )
    found = printed(summary, article, ("the", "buses"), style="ptb-escaped", lowercase=True)
    assert found == "McKay: \"I can't pay $5 (3%)\". Why? The buses, Bolo's New York"
    assert (
        printed("er rief „ nein “ . gut", "Ja.", lang="de", lowercase=True) == "Er rief „nein“. Gut"
    )
    assert printed("水 涨 了 3 米 。 人 走 了 ！", "好。", lang="zh") == "水涨了3米。人走了！"


@given(st.lists(st.text("ban@</w>河", min_size=1) | st.just("na" * 130), max_size=6))
def test_subwords_join_to_the_words_even_if_these_hold_the_joiner(typed):
    subwords = Subwords(CODES)
    assert subwords.join(piece for word in typed for piece in subwords.split(word)) == typed


def test_scripts_without_spaces_get_subwords_if_there_are_codes():
    assert words("河水上涨，河。", lang="zh", bpe_codes=CODES) == "河水上涨 ， 河 。"
    assert Subwords(CODES).split("河水上涨") == ["河水上涨"]
    assert Subwords(CODES).split("涨河") == ["涨@@", "河"]


def test_real_stories_are_cut_as_sacremoses_cuts_them(shared):
    moses = MosesTokenizer("en")
    for pair in read(shared / "formats/story"):
        lines = pair.article.replace("’", "'").split("\n")
        # Moses does not see the end of a sentence that no space follows.
        spaced = [line.replace("reserved.This", "reserved. This") for line in lines]
        expected = [word for line in spaced for word in moses.tokenize(line, escape=False)]
        assert words("\n".join(lines)).split() == expected


def test_real_stories_are_cut_as_see_et_al_cut_them(shared):
    def opening(tokens):
        return re.sub(r"\W", "", "".join(tokens))[:80]

    theirs = (pair.article.split() for pair in read(shared / "formats/see-bin/train_000.bin"))
    theirs = {opening(tokens): tokens for tokens in theirs}
    same = total = 0
    for pair in read(shared / "formats/story"):
        ours = words(pair.article, style="ptb-escaped", lowercase=True).split()
        if expected := theirs.get(opening(ours)):
            blocks = difflib.SequenceMatcher(None, expected, ours, autojunk=False)
            same += sum(block.size for block in blocks.get_matching_blocks())
            total += max(len(expected), len(ours))
    assert total > 8_000
    assert same / total > 0.998


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("lang", "text"),
    [
        ("fa", "کتاب\u200cها را می\u200cخوانم"),
        ("hi", "क्\u200dष और क्\u200cष"),
        ("si", "ශ්\u200dරී ලංකා"),
        ("de", "Nach Kl. Ollen mit Hr. Senk"),
        ("fr", "Chez Mme. Tissel"),
    ],
)
def test_joiners_and_abbreviations_stay_in_their_words(lang, text, style):
    assert words(f"{text}?", lang=lang, style=style) == f"{text} ?"


@pytest.mark.parametrize("unit", ["河", "a", "河a", "a,", "\u0316\u0301"])
@pytest.mark.parametrize("settings", [{}, {"bpe_codes": CODES}, {"pretokenized": True}])
def test_a_line_without_spaces_gives_short_words(unit, settings):
    text = "It is . " + unit * 20_000
    tokens = list(Tokenizer(TextSettings(**settings)).tokens(text))
    assert max(len(token.typed) for token in tokens) <= 1_000
    if "河" in unit and "pretokenized" not in settings:
        assert "".join(" " * x.spaced + x.typed for x in tokens) == f" {text}"


@pytest.mark.parametrize("header", ["", "#version: 0.1\n"])
def test_codes_of_the_first_version_split_as_in_subword_nmt(header):
    codes = check_codes(header + "a n\r\nan a\r\nana </w>\r\nb an\r\n", "codes")
    for word in ("banana", "ban", "ana", "nab", "a"):
        assert Subwords(codes).split(word) == BPE(io.StringIO(codes)).segment(word).split()
    assert Subwords(codes).split("banana") == ["ban@@", "ana"]
    with pytest.raises(CbsumError, match="line 1"):
        check_codes("#version: 0.3\na n\n", "codes")
