import json
import lzma
from itertools import islice

import pytest
from scoring_helpers import as_json, cbsum, f1, refusal, write


@pytest.mark.parametrize(
    ("article", "lead"),
    [
        ("mr. a won . `` yes . '' c . d .", "mr. a won . `` yes . ''"),
        ("Mr. Ames won. Did AT&T? No. Never.", "Mr. Ames won. Did AT&T?"),
        ("<t> a . b . c . </t>", "a . b ."),
        ("just one", "just one"),
        ("", ""),
    ],
)
def test_one_summary_a_line(tmp_path, article, lead):
    articles = write(tmp_path / "articles", article, "last")
    assert cbsum("baseline", "lead", articles, "-n", 2).out == f"{lead}\nlast\n"


@pytest.mark.parametrize(
    ("article", "lead"),
    [
        ("One. Two.\n\nThree. Four.", "One.\nTwo.\nThree."),
        (["A b.\nC", "d", "e", "f"], "A b. C\nd\ne"),
    ],
)
def test_records_keep_their_ids_and_sentences(tmp_path, article, lead):
    articles = write(tmp_path / "articles", {"id": "007", "article": article})
    assert json.loads(cbsum("baseline", "lead", articles).out) == {"id": "007", "summary": lead}


def test_an_article_may_be_longer_than_a_summary(tmp_path):
    articles = write(tmp_path / "articles", "a b . " * 20_000)
    assert cbsum("baseline", "lead", articles, "-n", 1).out == "a b .\n"


def test_a_bad_record_leaves_no_output(tmp_path):
    articles = write(tmp_path / "articles", {"article": "a ."}, {"title": "b"})
    message = refusal("baseline", "lead", articles, "--output", tmp_path / "lead")
    assert 'line 2: no field "article"' in message
    assert list(tmp_path.iterdir()) == [articles]
    folder = write(tmp_path / "texts/1.txt", "a .").parent
    assert "one article a line" in refusal("baseline", "lead", folder)


def test_lead_3_on_every_tenth_test_article(shared, tmp_path):
    with lzma.open(shared / "data/cnndm/test.jsonl.xz") as stream:
        articles = write(tmp_path / "tenth", *map(json.loads, islice(stream, 0, None, 10)))
    assert cbsum("baseline", "lead", articles, "--output", tmp_path / "lead").status == 0
    scores = as_json("score", tmp_path / "lead", articles)
    assert f1(scores) == pytest.approx([40.63, 17.66, 36.87], abs=0.02)
