"""The model that comes with the package."""

import hashlib
import json
import re
from pathlib import Path

import pytest
import safetensors.torch

import corpus_files as files
from commands import cbsum
from fairseq_cbsum import Summarizer
from fairseq_cbsum.model.exported import NEWS_MODEL, WEIGHTS
from fairseq_cbsum.text.sentences import split_prose

ROOT = Path(__file__).parents[2]
ARTICLE = ROOT / "examples/article.txt"


def assert_clean(summary):
    assert re.match(r"""[("'“‘]*[A-Z\d]""", summary), summary
    assert re.search(r"""[.?!]["'”’)]*$""", summary), summary
    assert not re.search(r"<unk>|``|''|-lrb-| [,.;?!](?!\w)| n't| 's\b", summary), summary


def test_the_command_uses_it_by_default_and_says_so():
    result = cbsum(f"summarize --one-per file {ARTICLE}").succeeded()
    assert "model of English news that comes with the package" in result.err
    (summary,) = result.out.splitlines()
    assert_clean(summary)
    assert "£6 million plan to reopen the railway station" in summary
    assert len(summary) < len(ARTICLE.read_text()) / 2
    assert Summarizer.from_pretrained(device="cpu").summarize(ARTICLE.read_text()) == summary


@pytest.mark.filterwarnings("ignore:an article is longer")
@pytest.mark.parametrize("whole", [True, False])
def test_raw_stories_get_clean_sentences(shared, whole):
    stories = files.read(shared / "formats/story/cnn_stories")
    articles = [story.article for story in stories]
    summaries = Summarizer.from_pretrained().summarize(articles, whole_sentences=whole)
    assert len(summaries) == 20
    for summary in summaries:
        assert_clean(summary)


def test_its_sentences_are_the_articles_own_unless_the_penalty_is_off():
    article, summarizer = ARTICLE.read_text(), Summarizer.from_pretrained()
    whole = set(split_prose(article, "en"))
    assert set(split_prose(summarizer.summarize(article, whole_sentences=False), "en")) <= whole
    assert set(split_prose(summarizer.summarize(article, splice_penalty=0), "en")) - whole


def test_a_text_of_one_sentence_is_not_padded_however_it_ends():
    texts = [
        "Leeds won on Saturday!",
        'The mayor said: "We will build it."',
        "Will it open on time?",
    ]
    for whole in (True, False):
        assert Summarizer.from_pretrained().summarize(texts, whole_sentences=whole) == texts


def test_it_is_small_and_is_the_one_that_was_measured():
    assert sum(file.stat().st_size for file in NEWS_MODEL.iterdir()) <= 12_000_000
    whole, card = (NEWS_MODEL / WEIGHTS).read_bytes(), (NEWS_MODEL / "README.md").read_text()
    rest = {x: y for x, y in safetensors.torch.load(whole).items() if not x.startswith("selector.")}
    for file, weights in (("news_model", safetensors.torch.save(rest)), ("news_selector", whole)):
        results = json.loads((ROOT / f"benchmarks/results/{file}.json").read_text())
        assert hashlib.sha256(weights).hexdigest() == results["sha256"]
        for name in ("rouge1", "rouge2", "rougeL"):
            assert f"{results['test']['rouge']['systems'][1][name]['score']:.2f}" in card


def test_the_cards_examples_are_what_it_writes(tmp_path):
    card = (NEWS_MODEL / "README.md").read_text()
    examples = re.findall(r"^\| ([A-Z].+\.) \| `(--.+)` \| (.+) \|$", card, re.MULTILINE)
    assert len(examples) == 2
    for text, flag, summary in examples:
        (tmp_path / "text.txt").write_text(text)
        assert cbsum(f"summarize {tmp_path}/text.txt {flag}").succeeded().out.startswith(summary)
