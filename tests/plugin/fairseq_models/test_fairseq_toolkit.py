"""`cbsum train`, `cbsum summarize` and the memory test, for stock models."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from tiny_models import ADDED, MODELS, POINTER, load, train

from commands import cbsum, fairseq, fork_programs, read_records
from fairseq_cbsum import CbsumError, Summarizer, checkpoints
from fairseq_cbsum.text.subwords import Subwords, learn_codes
from parallel_text import preprocess, write_parallel


@pytest.fixture(scope="module")
def pointer(data, tmp_path_factory):
    """fairseq's pointer-generator, by the small recipe: its folder, command and output."""
    folder = tmp_path_factory.mktemp("pointer")
    command = f"train {data} --recipe small {POINTER} --closed-book-dim 8 --updates 90 30 2"
    command += (
        f" --batch-size 16 --lr 2e-2 --dropout 0 --save-interval-updates 60 --save-dir {folder}"
    )
    with pytest.MonkeyPatch.context() as patch:
        fork_programs(patch)
        return folder, command, cbsum(command).succeeded()


def names(text):
    return {word.strip(".") for word in text.split() if word.strip(".").endswith("x")}


def test_the_recipe_has_no_coverage_stage_and_is_not_run_twice(pointer):
    folder, command, result = pointer
    assert "updates with a batch of 16: xe 120, rl 2" in result.err
    assert (folder / "checkpoint_final.pt").resolve() == folder / "rl/checkpoint_best.pt"
    assert load(folder / "rl")["cfg"]["criterion"]["_name"] == "closed_book_rl"
    assert cbsum(command).succeeded().err.count("is finished") == 2


def test_the_printed_command_decodes_copied_words_and_whole_references(pointer, corpus):
    words = shlex.split(pointer[2].err.splitlines()[-1])
    result = fairseq("generate", shlex.join([*words[1:], "--num-workers", "0"])).succeeded()
    records = read_records(corpus / "test.jsonl")
    assert [*map(names, result.texts("T"))] == [names(x["summary"]) for x in records]
    copied = [*map(names, result.texts())]
    assert all(found <= names(x["article"]) for found, x in zip(copied, records, strict=True))
    assert sum(map(bool, copied)) > 8


def test_summarize_needs_only_the_checkpoint_or_its_export(pointer, corpus, tmp_path):
    articles = [record["article"] for record in read_records(corpus / "test.jsonl")]
    cbsum(f"export {pointer[0]} {tmp_path}/plain.pt").succeeded()
    lines = (
        cbsum(f"summarize --model {pointer[0]} {corpus}/test.jsonl").succeeded().out.splitlines()
    )
    summarizer = Summarizer.from_pretrained(tmp_path / "plain.pt")
    assert summarizer.summarize(["", *articles], batch_size=1) == ["", *lines]
    assert sum(bool(names(line)) and line.endswith(".") and " ." not in line for line in lines) > 8
    assert len(summarizer.summarize(articles[0], max_words=3).split()) == 3
    assert summarizer.summarize(articles[0], whole_sentences=True, num_sentences=1) in articles[0]
    for options in {"max_source_positions": 5000}, {"min_len": 5000}, {"splice_penalty": 1}:
        with pytest.raises(CbsumError, match=r"at most|splice penalty"):
            summarizer.summarize(articles[0], **options)


def test_the_memory_test_compares_it_with_our_own_model(pointer, trained, corpus):
    command = f"analyze memory ours={trained} stock={pointer[0]} --articles {corpus}/test.jsonl"
    _, stock = json.loads(cbsum(f"{command} --json").succeeded().out)["systems"]
    model, records = checkpoints.load(pointer[0]), read_records(corpus / "test.jsonl")

    def mean_output(words):
        ids = model.vocabulary.article_ids(words[: model.metadata.config.max_source_positions])
        return model.network.encoder(torch.tensor([[*ids, 2]]))["encoder_out"][0].mean(dim=0)

    splitter = model.splitter()
    pairs = (
        (splitter.article(x["article"]).words, splitter.summary(x["summary"])) for x in records
    )
    cosines = [torch.cosine_similarity(*map(mean_output, pair)).item() for pair in pairs]
    assert stock["cosine"]["score"] == pytest.approx(100 * sum(cosines) / 12, abs=0.01)
    assert "has no cell" in cbsum(f"{command} --state cell").refusal()


def test_the_translation_tasks_folder_may_have_lost_its_splits(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    train(copy, tmp_path / "m", f"{ADDED} --max-update 1", "lstm").succeeded()
    for file in copy.glob("train.*"):
        file.unlink()
    cbsum(f"export {tmp_path}/m {tmp_path}/plain.pt").succeeded()
    shutil.rmtree(copy)
    assert Summarizer.from_pretrained(tmp_path / "plain.pt").summarize("It rose.", max_len=3)


def test_a_checkpoint_of_the_translation_task_with_its_own_subwords(corpus, tmp_path):
    codes = learn_codes(dict.fromkeys((corpus / "valid.jsonl").read_text().split(), 2), 150)
    (tmp_path / "codes").write_text(codes)
    split = Subwords(codes).split
    write_parallel(corpus, tmp_path, lambda x: " ".join(p for w in x.split() for p in split(w)))
    data, bpe = preprocess(tmp_path, ""), f"--bpe subword_nmt --bpe-codes {tmp_path}/codes"
    train(data, tmp_path / "m", f"{ADDED} {bpe} --max-update 30 --lr 3e-2", "lstm").succeeded()
    flags = (
        f"{data} --path {tmp_path}/m/checkpoint_best.pt {bpe} --beam 2 --max-len-b 9 --unkpen inf"
    )
    text = "The shipping firm will open a depot on Monday ."
    user_dir = ADDED.partition(" --criterion")[0]
    (expected,) = fairseq("interactive", f"{flags} {user_dir}", text).succeeded().texts("D")
    options = {"beam": 2, "max_len": 9, "min_len": 1, "no_repeat_ngram_size": 0}
    (found,) = Summarizer.from_pretrained(tmp_path / "m").summaries([text], **options)
    assert found.text
    assert expected.lower().replace(" ", "").startswith(found.text.lower().replace(" ", ""))
    memory = f"analyze memory {tmp_path}/m --articles {corpus}/test.jsonl --state cell"
    assert "cosine" in cbsum(memory).succeeded().out

    state = load(tmp_path / "m")
    state["cfg"]["model"].adaptive_softmax_cutoff = "print(1)"
    torch.save(state, tmp_path / "edited.pt")
    with pytest.raises(CbsumError, match="would run it as code"):
        Summarizer.from_pretrained(tmp_path / "edited.pt")
    shutil.rmtree(data)
    with pytest.raises(CbsumError, match="needs the dictionaries"):
        Summarizer.from_pretrained(tmp_path / "m")


@pytest.mark.parametrize("recipe", ["small", "paper"])
def test_each_recipe_gives_a_stock_model_adam_and_its_own_criteria(data, recipe):
    command = f"train {data} --recipe {recipe} {MODELS['lstm']} --save-dir unused --dry-run"
    xe, rl, link = cbsum(command).succeeded().out.splitlines()
    assert link.startswith("ln ")
    assert "--criterion closed_book --optimizer adam" in xe
    assert "--criterion closed_book_rl --optimizer adam" in rl


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_version_gives_the_summary_of_its_release(version):
    """The second is the export of a translation model with two dictionaries and its own codes."""
    folder = Path(__file__).parents[2] / f"fixtures/stock-{version}"
    ((article, summary),) = json.loads((folder / "summaries.json").read_text()).items()
    assert Summarizer.from_pretrained(folder / "model.pt").summarize(article) == summary
