import pytest
from analysis_helpers import page_data, write_lines
from hypothesis import given
from hypothesis import strategies as st

from commands import cbsum, write_records
from fairseq_cbsum.analysis.inspection import Passage, find_taken
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL

SENTENCES = ["No.", "“No one came,” he said.", "(It cost £5.)", "雨停了。", "Die Straße ist zu."]
PASSAGES = [Passage(text, 0.5) for text in SENTENCES]


@given(st.lists(st.sampled_from(range(len(SENTENCES)))), st.sampled_from(" \n"))
def test_whole_sentences_are_found_again(numbers, separator):
    summary = separator.join(SENTENCES[i] for i in numbers)
    assert find_taken(PASSAGES, summary) == [(SENTENCES[i], i) for i in numbers]


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        ("Die Straße…", [("Die Straße…", 4)]),
        ("( it cost £ 5 . )", [("( it cost £ 5 . )", 2)]),
        ("It was free.\n雨停了。", [("It was free.", None), ("雨停了。", 3)]),
        ("Nobody came.", [("Nobody came.", None)]),
        ("“No one came,”\nhe said.", [(SENTENCES[1], 1)]),
    ],
)
def test_sentences_that_are_cut_respaced_or_new(summary, expected):
    assert find_taken(PASSAGES, summary) == expected


def test_what_the_pointer_decoder_wrote_is_not_shown_as_taken(tmp_path):
    record = {"article": "The council met on Tuesday. It voted for the plan.", "summary": "A vote."}
    test = write_records(tmp_path / "test.jsonl", [record])
    system = write_lines(tmp_path / "out", "The council voted for the plan.")
    files = f"--articles {test} --output {tmp_path}/page.html"
    cbsum(f"report {system} --model {NEWS_MODEL} {files}").succeeded()
    (shown,) = page_data(tmp_path / "page.html")["examples"][0]["systems"]
    assert len(shown["steps"]) == 7
    assert "taken" not in shown
