import hashlib
import json
import random

import pytest
from analysis_helpers import FIXTURES, as_json, scores, write_lines

from commands import cbsum, write_records
from fairseq_cbsum.analysis import read_answers, story_name
from fairseq_cbsum.analysis.tagger import read_squad
from fairseq_cbsum.errors import CbsumError

QUESTION = (FIXTURES / "made-up.question").read_text()
URLS = ["http://news.example/depot", "http://news.example/flood", "http://news.example/quiet"]
# The first names one of its two answers, the second its only one, and the third has no question.
SUMMARIES = ["a depot in port velux : north quay .", "Bumarex's flood.", "bumarex ."]


@pytest.fixture
def questions(tmp_path):
    folder = tmp_path / "questions"
    (folder / "test").mkdir(parents=True)
    about_firm = QUESTION.replace("\n@entity1\n", "\n@entity0\n")
    texts = [QUESTION, about_firm, about_firm.replace("/depot", "/flood"), "http://other\n\nunread"]
    for number, text in enumerate(texts):
        (folder / "test" / f"{number}.question").write_text(text)
    return folder


def write_squad(path, paragraphs):
    """Each paragraph is its text and its answers, which are sought from its start."""
    articles = [
        {
            "paragraphs": [
                {
                    "context": text,
                    "qas": [{"answers": [{"text": a, "answer_start": at}]} for a, at in qas],
                }
            ]
        }
        for text, qas in paragraphs
    ]
    path.write_text(json.dumps({"data": articles}))
    return path


@pytest.mark.parametrize("given_as", ["hash", "url", "list"])
def test_cloze_answers_by_hand(tmp_path, questions, given_as):
    ids = {"hash": [hashlib.sha1(url.encode()).hexdigest() for url in URLS], "url": URLS}
    records = zip(ids.get(given_as, "123"), SUMMARIES, strict=True)
    system = write_records(tmp_path / "system", [{"id": i, "summary": s} for i, s in records])
    urls = f"--urls {write_lines(tmp_path / 'urls', *URLS)}" * (given_as == "list")
    overlapping = f"--questions {questions} --questions {questions}/test"
    found = as_json(f"analyze saliency {system} {overlapping} {urls}")
    assert scores(found) == pytest.approx({"cloze_answers": 200 / 3, "words": 5}, abs=1e-4)
    assert found["questions"] == {"count": 3, "examples": 2}


def test_questions_about_no_example_are_refused(tmp_path, questions):
    system = write_lines(tmp_path / "system", *SUMMARIES)
    assert "--urls" in cbsum(f"analyze saliency {system} --questions {questions}").refusal()


def test_real_stories_are_named_by_their_urls(shared):
    folder = shared / "formats/story"
    urls = (folder / "url_lists/all_train.txt").read_text().split()
    files = {story_name(file.name) for file in (folder / "cnn_stories").iterdir()}
    assert len(files.intersection(map(story_name, urls))) == 10


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", " \n\n")])
def test_a_question_as_people_save_it(tmp_path, encoding, end):
    (tmp_path / "a.question").write_bytes(QUESTION.replace("\n", end).encode(encoding))
    assert read_answers([str(tmp_path)], URLS[:1]) == [["Port Velux: North Quay"]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@entity1:", "@entity11:", "a.question, line 7: no line such as @entity1:"),
        ("\n@entity1\n", "\nVelux\n", "a.question, line 7: expected an answer"),
        ("@placeholder", "", "a.question: has no question"),
        (QUESTION, "", "a.question: is empty"),
    ],
    ids=["no name", "no entity", "no question", "empty"],
)
def test_a_broken_question_is_refused(tmp_path, old, new, message):
    (tmp_path / "a.question").write_text(QUESTION.replace(old, new))
    with pytest.raises(CbsumError, match=message):
        read_answers([str(tmp_path)], URLS[:1])


def test_answers_mark_their_own_words_though_offsets_are_shifted(tmp_path):
    text = "Re\u0301ne\u0301's 12 cats (of 12) sat."
    paragraphs = [(text, [("12", 21), ("Réné", 0)]), ("No answers here.", [])]
    [[(words, marks)]] = read_squad(str(write_squad(tmp_path / "squad", paragraphs)))
    assert words == ["réné", "'s", "12", "cats", "(", "of", "12", ")", "sat", "."]
    assert [position for position, marked in enumerate(marks) if marked] == [0, 6]


def test_a_squad_file_may_be_one_very_long_line(tmp_path):
    squad = write_squad(tmp_path / "squad", [("In 1066.", [("1066", 3)])])
    squad.write_text(squad.read_text() + " " * 11_000_000)
    assert read_squad(str(squad)) == [[(["in", "1066", "."], [False, True, False])]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '{"data": [\n{"paragraphs": [',
            "squad: not JSON in SQuAD's format (Input data was truncated",
        ),
        ("[]", "Expected `object`, got `array`"),
        ('{"data": [{"paragraphs": [{"context": 1}]}]}', "`$.data[0].paragraphs[0].context`"),
        ('{"data": []}', "needs at least 5"),
    ],
)
def test_a_broken_squad_file_is_refused(tmp_path, content, message):
    squad, system = write_lines(tmp_path / "squad", content), write_lines(tmp_path / "s", "a")
    command = f"analyze saliency {system} --references {system} --squad {squad}"
    assert message in cbsum(command).refusal()


def test_keywords_by_hand(tmp_path):
    # The answer is always the number, so the tagger has to learn that, and meet new numbers.
    rng, paragraphs = random.Random(0), []
    for number in range(100, 400):
        words = rng.sample(["they", "sold", "shops", "in", "town", "today"], 6)
        words.insert(rng.randint(0, 6), str(number))
        paragraphs.append((" ".join(words) + ".", [(str(number), 0)]))
    squad = write_squad(tmp_path / "squad", paragraphs)
    references = write_lines(
        tmp_path / "references", "They sold 700 shops in 812 today.", "In 905."
    )
    system = write_lines(tmp_path / "system", "they sold 700 shops in 8120 today .", "905")
    found = as_json(f"analyze saliency {system} --references {references} --squad {squad}")
    assert scores(found)["keywords"] == pytest.approx(200 / 3, abs=1e-4)
    assert found["tagger"] == pytest.approx(
        {
            **{"precision": 100, "recall": 100, "chance": 100 / 7},
            **{"paragraphs": 60, "training_paragraphs": 240, "keywords": 3},
        },
        abs=1e-4,
    )
