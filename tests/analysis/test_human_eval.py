import json

import pytest
from analysis_helpers import FIXTURES, as_json, page_data, write_lines, write_two_systems

from commands import cbsum

KEY, ANSWERS = FIXTURES / "v1.key.json", FIXTURES / "v1.answers.json"


def make(folder, flags="", size=30):
    page = folder / "page.html"
    cbsum(f"human-eval make {write_two_systems(folder, size)} --output {page} {flags}").succeeded()
    return page, folder / "page.key.json"


def write_answers(path, **changes):
    path.write_text(json.dumps({**json.loads(ANSWERS.read_text()), **changes}))
    return path


def test_49_wins_to_31_from_page_to_tally(tmp_path):
    page, key = make(tmp_path, size=120)
    data = page_data(page)
    votes = ["x"] * 49 + ["y"] * 31 + [None] * 20
    answers = [
        next((side for side in "AB" if pair[side][0] == vote), "tie")
        for pair, vote in zip(data["pairs"], votes, strict=True)
    ]
    file = write_answers(tmp_path / "answers", **data["header"], answers=answers)
    found = as_json(f"human-eval tally {key} {file}")
    assert (found["wins"], found["ties"]) == ({"newcomer": 49, "veteran": 31}, 20)
    row = cbsum(f"human-eval tally {key} {file}").out.splitlines()[1]
    assert row.split()[2:] == ["49", "31", "20", "0", "0.057"]


def test_the_page_is_blind_shuffled_and_balanced(tmp_path):
    page, key = make(tmp_path, "--examples 20")
    assert not any(word in page.read_text() for word in ("newcomer", "veteran", "secret", "seed"))
    pairs = page_data(page)["pairs"]
    numbers = [int(pair["article"].split()[1]) for pair in pairs]
    assert len(set(numbers)) == 20
    assert numbers != sorted(numbers)
    for pair, number in zip(pairs, numbers, strict=True):
        assert {pair["A"], pair["B"]} == {f"x {number} .", f"y {number} ."}
        assert pair["references"] == [f"gist {number} ."]
    sides = "".join(pair["A"][0] for pair in pairs)
    assert sides.count("x") == 10
    assert sides not in ("xy" * 10, "yx" * 10)
    assert [p["id"] for p in json.loads(key.read_text())["pairs"]] == [
        f"secret-{n}" for n in numbers
    ]


def test_the_same_seed_gives_the_same_page_and_another_never_replaces_the_key(tmp_path):
    files = make(tmp_path)
    before = [file.read_text() for file in files]
    make(tmp_path)
    again = f"human-eval make {write_two_systems(tmp_path, 30)} --output {files[0]} --seed 2"
    assert "page.key.json exists" in cbsum(again).refusal()
    assert [file.read_text() for file in files] == before
    cbsum(f"{again} --key {tmp_path}/other.json").succeeded()
    assert page_data(files[0])["header"]["study"] != json.loads(before[1])["study"]


@pytest.mark.parametrize(
    ("other", "shown"),
    [
        ("it did n't rain -lrb- yet -rrb- .", "it did n't rain ( yet ) ."),
        ("it didn't rain (yet).", "it didn't rain (yet)."),
        ("It didn't rain (yet).", "It didn't rain (yet)."),
    ],
)
def test_neither_case_nor_tokenisation_gives_a_system_away(tmp_path, other, shown):
    arguments = write_two_systems(tmp_path, 1)
    write_lines(tmp_path / "x", "It didn't rain (yet).")
    write_lines(tmp_path / "y", other)
    cbsum(f"human-eval make {arguments} --output {tmp_path}/page.html").succeeded()
    (pair,) = page_data(tmp_path / "page.html")["pairs"]
    assert pair["A"] == pair["B"] == shown


def test_nothing_is_written_for_an_article_over_the_limit(tmp_path):
    arguments = write_two_systems(tmp_path, 1, article="word " * 100_001)
    refusal = cbsum(f"human-eval make {arguments} --output {tmp_path}/page.html").refusal()
    assert "example secret-0: 500,004 characters" in refusal
    assert not list(tmp_path.glob("*page*"))


def test_version_1_with_three_raters_by_hand(tmp_path):
    # For "new" (+) or "old" (-), the raters say ++0. and +-0- and +.+. of the four pairs.
    second = write_answers(tmp_path / "2", rater="rater 2", answers=["A", "A", "tie", "B"])
    third = write_answers(tmp_path / "3", rater="rater 3", answers=["a", None, "B", None])
    found = as_json(f"human-eval tally {KEY} {ANSWERS} {second} {third}")
    first = {"wins": {"new": 2, "old": 0}, "ties": 1, "unanswered": 1, "p": 0.5}
    assert found["raters"]["rater 1"] == first
    assert (found["wins"], found["ties"], found["unanswered"]) == ({"new": 2, "old": 1}, 1, 0)
    # Of 8 ratings, 3 agree always, 2 never and 3 in a third of their pairings; 5 are + and 2 are 0.
    observed, chance = (3 + 0 + 1) / 8, (10 + 1) / 28
    alpha = (observed - chance) / (1 - chance)
    assert found["agreement"] == pytest.approx({"items": 3, "observed": observed, "alpha": alpha})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"study": "other"}, "answers the page other"),
        ({"format_version": 2}, "needs a newer"),
        ({"format": "cbsum-human-eval-key"}, "not the answers file"),
        ({"answers": ["A"]}, "1 answers for 4 pairs"),
        ({"answers": ["A", "C", "A", "A"]}, "pair 2: expected"),
        ({"rater": "Rater 1"}, "are both from"),
        ({"formerly": ["rater 1"]}, "who then changed the name"),
    ],
)
def test_answers_that_do_not_fit_are_refused(tmp_path, changes, message):
    file = write_answers(tmp_path / "answers", **{"rater": "rater 2", **changes})
    refusal = cbsum(f"human-eval tally {KEY} {ANSWERS} {file}").refusal()
    assert message in refusal
    assert str(file) in refusal
