"""Folders of the stock fairseq-preprocess, of words and of subwords."""

import io
import re

import pytest
from subword_nmt import apply_bpe, learn_bpe

from commands import cbsum, generate, load, train
from parallel_text import preprocess, write_parallel


def test_a_folder_of_words(corpus, tmp_path):
    write_parallel(corpus, tmp_path)
    data = preprocess(tmp_path)
    result = train(data, tmp_path / "m", "--max-update 2").succeeded()
    assert re.search(r"WARNING.*valid: \d\.\d\d% of the articles' words are <unk>", result.out)
    flags = "--gen-subset train --score-reference -s src -t tgt"
    scored = generate(data, tmp_path / "m/checkpoint_last.pt", flags).succeeded()
    assert scored.texts("S") == (tmp_path / "train.src").read_text().splitlines()
    # Names lie outside the vocabulary of 160, so only the pointer can give them a probability.
    assert scored.texts("H") == (tmp_path / "train.tgt").read_text().splitlines()

    # The manual's way to copy words that the stock dictionary lacks.
    sides = f"--test {tmp_path}/valid.src {tmp_path}/valid.tgt --pretokenized"
    cbsum(f"preprocess {sides} --vocab {data} --destdir {tmp_path}/whole").succeeded()
    lost, whole = (
        generate(
            folder, tmp_path / "m/checkpoint_last.pt", f"--score-reference {split}"
        ).succeeded()
        for folder, split in ((data, "--gen-subset valid"), (tmp_path / "whole", ""))
    )
    assert "<unk>" in " ".join(lost.texts("H"))
    assert whole.texts("H") == (tmp_path / "valid.tgt").read_text().splitlines()


@pytest.fixture(scope="module")
def subwords(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    write_parallel(corpus, folder)
    codes = io.StringIO()
    learn_bpe.learn_bpe(io.StringIO((folder / "train.src").read_text()), codes, 150)
    (folder / "codes").write_text(codes.getvalue())
    write_parallel(corpus, folder, apply_bpe.BPE(codes).process_line)
    data = preprocess(folder)
    flags = "--arch cbsum_small --embed-dim 16 --encoder-dim 16 --decoder-dim 16 --max-update 60"
    search = """--eval-rouge --eval-rouge-args '{"beam": 2, "max_len_b": 30}'"""
    result = train(data, folder, f"{search} --max-target-positions 9", model=flags).succeeded()
    return folder, data, result


def test_a_subword_dictionary_is_used_whole_but_for_private_entries(subwords):
    folder, data, _ = subwords
    entries = [line.split()[0] for line in (data / "dict.src.txt").read_text().splitlines()]
    sides = ((folder / f"train.{side}").read_text().splitlines() for side in ("src", "tgt"))
    pairs = [{*article.split(), *summary.split()} for article, summary in zip(*sides, strict=True)]
    last = max(i for i, entry in enumerate(entries) if sum(entry in pair for pair in pairs) > 1)
    assert load(folder)["cfg"]["model"]["vocab_size"] == 4 + last + 1


def test_subwords_are_joined_for_output_and_for_every_rouge(subwords):
    folder, data, trained = subwords
    flags = "--gen-subset valid --beam 2 --max-len-b 30 --scoring rouge"
    joiners = ["", "--post-process", f"--bpe subword_nmt --bpe-codes {folder}/codes"]
    results = [generate(data, folder / "checkpoint_last.pt", f"{flags} {x}") for x in joiners]
    assert ["@@" in "".join(r.succeeded().texts("T")) for r in results] == [True, False, False]
    pieces = results[0].texts("D")
    assert results[1].texts("D") == [(text + " ").replace("@@ ", "").rstrip() for text in pieces]
    valid = trained.logged("valid")[-1]
    assert valid["rouge1"] > 5
    for result in results:
        printed = re.findall(r"ROUGE-. = ([\d.]+)", result.out.splitlines()[-1])
        expected = [valid[name] for name in ("rouge1", "rouge2", "rougeL")]
        assert [*map(float, printed)] == pytest.approx(expected, abs=0.006)


def test_interactive_applies_the_subwords(subwords):
    folder, data, _ = subwords
    flags = f"--bpe subword_nmt --bpe-codes {folder}/codes --tokenizer moses --max-len-b 9"
    result = generate(
        data, folder / "checkpoint_last.pt", flags, "interactive", stdin="Bolotax won.\n"
    )
    assert "@@" in result.succeeded().texts("S")[0]
    assert result.texts("S")[0].replace("@@ ", "") == "Bolotax won ."
    assert "@@ " not in result.texts("D")[0]


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        ("", "--joined-dictionary"),
        ("--joined-dictionary --dataset-impl lazy", "--dataset-impl mmap"),
    ],
)
def test_a_folder_that_cannot_work_is_refused_with_the_cure(corpus, tmp_path, flags, cure):
    write_parallel(corpus, tmp_path)
    assert cure in train(preprocess(tmp_path, flags), tmp_path / "m").refusal()
