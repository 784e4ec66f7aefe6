"""The measures on every twentieth of See et al.'s own summaries."""

import lzma

import pytest
from analysis_helpers import as_json, scores


@pytest.fixture(scope="module")
def files(shared, tmp_path_factory):
    """The test set, then the systems without coverage, with it, and the references."""
    folder = tmp_path_factory.mktemp("see")
    names = {"test": "test", "pg": "outputs/see-pointer-gen", "cov": "outputs/see-pointer-gen-cov"}
    for name, source in names.items():
        with lzma.open(shared / f"data/cnndm/{source}.jsonl.xz") as file:
            (folder / name).write_bytes(b"".join(file.readlines()[::20]))
    return folder / "test", f"{folder}/pg {folder}/cov {folder}/test"


def test_coverage_repeats_far_less(files):
    found = as_json(f"analyze repetition {files[1]}")
    for measure, without in scores(found, 0).items():
        assert without > 5 * scores(found, 1)[measure] > 0
        assert found["systems"][1][measure]["p_randomization"] < 0.01


def test_the_systems_copy_long_pieces_and_the_references_do_not(files):
    found = as_json(f"analyze abstraction {files[1]} --articles {files[0]}")
    _, system, references = (scores(found, i) for i in range(3))
    assert system["coverage"] > 99 > 90 > references["coverage"]
    assert system["density"] > 5 * references["density"]
    assert system["novel_4grams"] < 20 < 70 < references["novel_4grams"]


def test_the_tagger_beats_chance_and_coverage_finds_more_keywords(files, shared):
    squad = shared / "data/xquad/xquad.en.json.xz"
    found = as_json(f"analyze saliency {files[1]} --references {files[0]} --squad {squad}")
    assert found["tagger"]["precision"] > 1.5 * found["tagger"]["chance"]
    without, with_coverage, references = (scores(found, i)["keywords"] for i in range(3))
    assert without < with_coverage < references == 100
