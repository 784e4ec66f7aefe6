"""A tiny BART of `transformers`: into fairseq, through training, and back."""

import json
import shutil

import pytest
import torch

from commands import cbsum, fork_programs, read_records
from fairseq_cbsum import Summarizer
from fairseq_cbsum.checkpoints import load
from fairseq_cbsum.checkpoints.checkpoint import load_safely
from fairseq_cbsum.config import BOS, CONTROL_SYMBOLS, PAD
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.text import without_controls

transformers = pytest.importorskip("transformers")

TEXTS = ['The river rose near Zürich, "they" said.', "Buses ran as usual on Monday (</s>)."]


@pytest.fixture(scope="module")
def original(corpus, tmp_path_factory):
    """A folder as `transformers` saves it, with weights large enough for each to matter."""
    from tokenizers import ByteLevelBPETokenizer

    folder, bpe = tmp_path_factory.mktemp("bart"), ByteLevelBPETokenizer()
    texts = [record["article"] for record in read_records(corpus / "valid.jsonl")]
    bpe.train_from_iterator(texts, 400, special_tokens=[*CONTROL_SYMBOLS, "<mask>"])
    bpe.save_model(str(folder))
    sides = {"layers": (2, 1), "attention_heads": (2, 4), "ffn_dim": (24, 20)}
    sizes = {
        f"{side}_{name}": size
        for name, both in sides.items()
        for side, size in zip(("encoder", "decoder"), both, strict=True)
    }
    config = transformers.BartConfig(
        vocab_size=bpe.get_vocab_size(), d_model=16, max_position_embeddings=64, **sizes
    )
    torch.manual_seed(0)
    model = transformers.BartForConditionalGeneration(config)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def imported(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("imported") / "bart.pt"
    cbsum(f"import-bart {original} {path}").succeeded()
    return path


def assert_same_model(folder, checkpoint):
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
    ours, words = load(checkpoint), [text.split() for text in TEXTS]
    batch = ours.vocabulary.batch(words, words[::-1], ours.positions, torch.device("cpu"))
    texts = [TEXTS[place] for place in batch["order"]]
    inputs = tokenizer(texts, text_target=texts[::-1], padding=True, return_tensors="pt")
    assert inputs["labels"].equal(batch["target"])
    expected = theirs(**inputs).logits.log_softmax(dim=2)
    found = ours.network(**batch["net_input"])[0].log_softmax(dim=2)
    is_word = batch["target"] != PAD
    torch.testing.assert_close(found[is_word], expected[is_word], rtol=0, atol=1e-4)

    search = {"forced_bos_token_id": BOS, "min_length": 12, "max_length": 13, "num_beams": 1}
    ids = theirs.generate(
        inputs["input_ids"],
        attention_mask=inputs["attention_mask"],
        no_repeat_ngram_size=2,
        **search,
    )
    decoded = tokenizer.batch_decode(ids, skip_special_tokens=True)
    summaries = [without_controls(text).split() for text in decoded]
    settings = SearchSettings(beam=1, min_len=10, max_len_b=10, no_repeat_ngram_size=2)
    found = ours.generate([text.split() for text in texts], settings, 60)
    assert [summary.words for summary in found] == summaries


def test_fairseq_computes_what_transformers_does(original, imported):
    assert_same_model(original, imported)


def test_it_is_fine_tuned_on_raw_text_and_written_back(imported, corpus, tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    splits = f"--train {corpus}/train.jsonl --valid {corpus}/valid.jsonl"
    cbsum(f"preprocess {splits} --pretokenized --destdir {tmp_path}/data").succeeded()
    command = (
        f"train {tmp_path}/data --recipe small --finetune-from-model {imported} --batch-size 8"
    )
    command += f" --updates 19 1 1 --save-interval-updates 20 --save-dir {tmp_path}/m"
    assert "give --arch bart_large" in cbsum(command).refusal()
    command += " --arch bart_large --gamma 2/3 --closed-book-dim 8 --lr 3e-4"
    result = cbsum(command).succeeded()
    assert "is tokenised" not in result.err
    lines = (tmp_path / "m/xe/train.log").read_text().splitlines()
    steps = [json.loads(line[line.index("{") :]) for line in lines if "| train_inner |" in line]
    assert float(steps[-1]["closed_book_loss"]) < float(steps[0]["closed_book_loss"]) - 0.5

    cbsum(f"export {tmp_path}/m {tmp_path}/back --transformers").succeeded()
    assert_same_model(tmp_path / "back", tmp_path / "m")
    assert "--overwrite" in cbsum(f"export {tmp_path}/m {tmp_path}/back --transformers").refusal()
    with pytest.warns(UserWarning, match="longer than the model reads"):
        (summary,) = Summarizer.from_pretrained(tmp_path / "m").summaries([TEXTS[0] * 4])
    assert summary.text
    assert summary.unknown == 0


@pytest.mark.parametrize("flag", ["", "--transformers"])
def test_its_export_holds_no_path(original, imported, tmp_path, flag):
    """Older versions of `transformers` note in the settings where they read a model from."""
    state = load_safely(str(imported))
    metadata = json.loads(state["task_state"]["cbsum_stock"])
    # This is how version 1 of the metadata names it.
    bart = metadata["bart"] = metadata.pop("pretrained")
    del bart["binary_files"], bart["source_prefix"], bart["is_untied"], bart["pairs"]
    metadata["format_version"] = 1
    bart["config"]["_name_or_path"] = str(original)
    for name, key in ("config.json", "_name_or_path"), ("tokenizer_config.json", "vocab_file"):
        bart["files"][name] = json.dumps(json.loads(bart["files"][name]) | {key: str(original)})
    state["task_state"]["cbsum_stock"] = json.dumps(metadata)
    state["cfg"]["task"]["data"] = state["cfg"]["checkpoint"]["save_dir"] = str(tmp_path)
    torch.save(state, tmp_path / "bart.pt")
    out = tmp_path / "out"
    cbsum(f"export {tmp_path}/bart.pt {out} {flag}").succeeded()
    content = b"".join(file.read_bytes() for file in (out.iterdir() if flag else [out]))
    assert b"max_position_embeddings" in content
    assert str(tmp_path.parent).encode() not in content


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "mbart"}, "only BART is imported"),
        ({"encoder_layers": 3}, "lacks the weight model.encoder.layers.2"),
        ({"activation_function": "silu"}, "its activation is silu"),
        ("vocab.json", "bart"),
        ("model.safetensors", "transformers cannot load it"),
    ],
)
def test_another_model_is_refused_and_nothing_is_written(original, tmp_path, change, words):
    folder = shutil.copytree(original, tmp_path / "bart")
    if isinstance(change, str):
        (folder / change).unlink()
    else:
        config = folder / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert words in cbsum(f"import-bart {folder} {tmp_path}/out.pt").refusal()
    assert [*tmp_path.iterdir()] == [folder]


def test_only_a_bart_is_written_for_transformers(trained, tmp_path):
    assert (
        "did not come from transformers"
        in cbsum(f"export {trained} {tmp_path}/out --transformers").refusal()
    )
