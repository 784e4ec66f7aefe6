"""The model that comes with the package."""

import hashlib
import itertools
import json
import lzma
import re
from pathlib import Path

import pytest

import corpus_files as files
from commands import cbsum
from fairseq_cbsum import Summarizer
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL, WEIGHTS
from fairseq_cbsum.metrics import score
from fairseq_cbsum.text.sentences import split_prose

ROOT = Path(__file__).parents[2]
ARTICLE, RESULTS = ROOT / "examples/article.txt", ROOT / "benchmarks/results"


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


def test_it_is_small_and_its_card_has_the_recorded_scores():
    assert sum(file.stat().st_size for file in NEWS_MODEL.iterdir()) <= 12_000_000
    made = json.loads((RESULTS / "news_model.json").read_text())
    assert hashlib.sha256((NEWS_MODEL / WEIGHTS).read_bytes()).hexdigest() == made["sha256"]
    card = (NEWS_MODEL / "README.md").read_text().replace(" | ", " / ")
    records = [json.loads(x.read_text()) for x in RESULTS.glob("news-card/*/on-cnndm-*.json")]
    assert len(records) == 5
    for record in records:
        assert " / ".join(f"{record['figures'][f'rouge{x}']:.2f}" for x in "12L") in card


@pytest.mark.parametrize(
    ("system", "flags"), [("whole-sentences", ""), ("pointer-decoder", "--no-whole-sentences")]
)
def test_it_still_writes_the_summaries_that_were_scored(system, flags, shared, tmp_path):
    with lzma.open(shared / "data/cnndm/test.jsonl.xz") as lines:
        (tmp_path / "test.jsonl").write_bytes(b"".join(itertools.islice(lines, 20)))
    summaries = cbsum(f"summarize {tmp_path}/test.jsonl --jsonl {flags}").succeeded().out
    (tmp_path / "summaries.jsonl").write_text(summaries)
    found = score(tmp_path / "summaries.jsonl", tmp_path / "test.jsonl").per_example["rouge1_f"]
    (record,) = RESULTS.glob(f"news-card/{system}/on-cnndm-*.json")
    recorded = json.loads(record.read_text())["per_example"]["rouge1"][:20]
    # Another processor's rounding may turn a near tie.
    assert (abs(found - recorded) < 0.01).sum() >= 19


def test_the_cards_examples_are_what_it_writes(tmp_path):
    card = (NEWS_MODEL / "README.md").read_text()
    examples = re.findall(r"^\| ([A-Z].+\.) \| `(--.+)` \| (.+) \|$", card, re.MULTILINE)
    assert len(examples) == 2
    for text, flag, summary in examples:
        (tmp_path / "text.txt").write_text(text)
        assert cbsum(f"summarize {tmp_path}/text.txt {flag}").succeeded().out.startswith(summary)
