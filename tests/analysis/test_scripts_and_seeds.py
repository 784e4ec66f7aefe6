"""The analyses count words in any script, and their tests count the seeds."""

import pytest
from analysis_helpers import as_json, page_data, scores, write_lines

from commands import cbsum, write_records

# Three words, what stands between words, and a full stop.
SCRIPTS = {
    "russian": ("мост снова открыт", " ", "."),
    "hindi": ("पुल फिर खुला", " ", "।"),
    "urdu": ("پل پھر کھلا", " ", "۔"),
    "armenian": ("կամուրջը կրկին բացվեց", " ", "։"),
    "amharic": ("ድልድዩ እንደገና ተከፈተ", " ", "።"),
    "korean": ("다리가 다시 열렸다", " ", "."),
    "chinese": ("桥 𠮷 𠀀", "", "。"),
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_words_are_counted_by_hand_in_other_scripts(tmp_path, script):
    words, space, stop = SCRIPTS[script]
    a, b, c = words.split()
    test = write_records(
        tmp_path / "test.jsonl", [{"article": f"{a}{space}{b}{stop}", "summary": words + stop}]
    )
    # Of "b a c ." only c is new. The reference is "a b c", so all its words are there.
    system = write_lines(tmp_path / "out", space.join([b, a, c]) + stop)
    assert scores(as_json(f"analyze abstraction {system} --articles {test}"))["novel_1grams"] == 25
    cbsum(f"report {system} --articles {test} --output {tmp_path}/page.html").succeeded()
    data = page_data(tmp_path / "page.html")
    assert data["tables"][0]["rows"][0][1]["score"] == pytest.approx(100)
    assert data["examples"][0]["systems"][0]["rouge"][:2] == [100, 0]

    # "a b c . a b c ." has six 3-grams, of which four are distinct.
    twice = write_lines(tmp_path / "twice", space.join([space.join([a, b, c]) + stop] * 2))
    found = scores(as_json(f"analyze repetition {twice}"))
    assert found["repeated_3grams"] == pytest.approx(100 / 3, abs=1e-3)
    assert found["repeated_sentences"] == 50

    url = "http://news.example/1"
    for number, name in enumerate([c, f"{c}{space}{a}"]):
        lines = url, "@entity0", "@placeholder", "@entity0", f"@entity0:{name}"
        write_lines(tmp_path / f"{number}.question", *lines)
    urls = write_lines(tmp_path / "urls", url)
    found = scores(as_json(f"analyze saliency {system} --questions {tmp_path} --urls {urls}"))
    assert (found["cloze_answers"], found["words"]) == (50, 4)


def test_a_difference_within_the_noise_of_the_seeds_is_not_significant(tmp_path):
    def seeds(name, lengths):
        files = [write_lines(tmp_path / f"{name}{n}", *["a " * n] * 60) for n in lengths]
        return f"{name}={','.join(map(str, files))}"

    systems = f"{seeds('x', [3, 5, 12])} {seeds('y', [4, 6, 13])}"
    found = as_json(f"analyze repetition {systems}")["systems"][1]["repeated_3grams"]
    assert found["p_randomization"] > 0.2
    test = write_records(tmp_path / "test.jsonl", [{"article": "a b", "summary": "a b"}] * 60)
    cbsum(f"report {systems} --articles {test} --output {tmp_path}/page.html").succeeded()
    for table in page_data(tmp_path / "page.html")["tables"]:
        assert not any(cell["mark"] for cell in table["rows"][1][1:])
