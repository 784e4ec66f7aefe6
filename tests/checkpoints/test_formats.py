"""What an earlier release wrote still opens. The files in `fixtures/format-N` never change."""

import json
import shutil
from pathlib import Path

import pytest

from commands import cbsum, generate, load, train
from fairseq_cbsum import Summarizer
from fairseq_cbsum.data.folder import DataFolder

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1"
# The fixture is `cbsum train data --save-dir run` with these flags, on made-up news.
MODEL = (
    "--arch cbsum_small --vocab-size 80 --embed-dim 6 --encoder-dim 6 --decoder-dim 8 "
    "--attention-dim 6 --output-dim 6"
)
RECIPE = f"--recipe small {MODEL} --updates 150 50 1 --no-rl --batch-size 8 --lr 5e-2"
CHECKPOINT = "run/coverage/checkpoint_last.pt"


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "old"))


def test_a_checkpoint_and_its_data_folder_give_the_summaries_of_their_release(old):
    found = generate(old / "data", old / CHECKPOINT, "--beam 4 --max-len-b 20").succeeded()
    expected = json.loads((old / "decoded.json").read_text())
    assert {kind: found.texts(kind) for kind in "STH"} == expected["texts"]
    scores = [float(rows[0][0]) for rows in found.rows("H").values()]
    assert scores == pytest.approx(expected["scores"], abs=1e-4)


def test_a_checkpoint_needs_no_more_of_its_data_than_the_dictionary(old, tmp_path):
    for file in old.glob("data/train*.bin"):
        file.unlink()
    (tmp_path / "a.txt").write_text("The river rose on Monday.")
    cbsum(f"summarize {tmp_path}/a.txt --model {old / CHECKPOINT}").succeeded()


def test_training_goes_on_with_the_optimizers_state(old):
    before = load(old / CHECKPOINT)["optimizer_history"][-1]["num_updates"]
    flags = "--coverage --lr-scheduler polynomial_decay --total-num-update 999"
    flags += f" --max-update {before + 1}"
    train(old / "data", old / "run/coverage", flags, model=MODEL).succeeded()
    states = load(old / CHECKPOINT)["last_optimizer_state"]["state"].values()
    assert {int(state["step"]) for state in states} == {before + 1}


def test_a_finished_recipe_is_known_as_finished(old):
    shutil.copy(old / CHECKPOINT, old / "run/xe/checkpoint_best.pt")
    result = cbsum(f"train {old}/data --save-dir {old}/run {RECIPE}").succeeded()
    assert "[coverage] is finished" in result.err


def test_a_data_folder_of_version_3_has_its_private_words_last():
    folder = DataFolder(FIXTURE.with_name("data-3"))
    words = folder.marked_words()
    assert words.words[words.public_size() - 4 :][:3] == ["Kx9041", "Quillby", "with"]
    ids = folder.open_split("test").articles[0][:-1]
    assert [words.words[index - 4] for index in ids] == ["Testerly", "met", "Validson", "."]


def test_a_model_of_transformers_in_version_2_of_the_metadata():
    """The fixture is the export of a tiny T5, and the summary is that of the T5's own folder."""
    folder = FIXTURE.with_name("pretrained-2")
    ((article, summary),) = json.loads((folder / "summaries.json").read_text()).items()
    summarizer = Summarizer.from_pretrained(folder / "model.pt")
    assert summarizer.summarize(article, min_len=6, max_len=8) == summary


def test_a_later_version_is_refused(old):
    manifest = old / "data/cbsum.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "newer" in generate(old / "data", old / CHECKPOINT).refusal()
