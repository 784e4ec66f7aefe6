"""`cbsum export`, and what can be done with its folder."""

import json
import re
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from commands import cbsum, generate, load, read_records, train
from fairseq_cbsum import Summarizer, TrainedModel

FIXTURES = Path(__file__).parents[1] / "fixtures"


def summaries(model, articles):
    return cbsum(f"summarize --model {model} {articles} --jsonl").succeeded().out


def test_it_gives_the_summaries_of_a_checkpoint_that_has_left_its_data(
    corpus, trained, export, tmp_path
):
    state = load(trained)
    flags = state["cfg"]["model"]
    flags["data_stamp"] = json.dumps(json.loads(flags["data_stamp"]) | {"dictionary": "gone"})
    state["cfg"]["task"]["data"] = "gone"
    torch.save(state, tmp_path / "alone.pt")
    found = summaries(export, corpus / "test.jsonl")
    assert found == summaries(tmp_path / "alone.pt", corpus / "test.jsonl")
    assert len(found.splitlines()) == 12


def test_it_holds_nothing_but_the_model(corpus, data, trained, export):
    everything = {file.name: file.read_bytes() for file in export.iterdir()}
    assert everything.keys() == {"model.json", "model.safetensors", "vocabulary.txt", "README.md"}
    dictionary = (data / "dict.article.txt").read_text().splitlines()
    assert everything["vocabulary.txt"].decode().splitlines() == dictionary[:156]
    names = {line.split()[0].encode() for line in dictionary[156:] if "x " in line}
    assert len(names) > 1_000
    assert names.isdisjoint(re.findall(rb"[A-Z][a-z]+", b" ".join(everything.values())))
    assert str(data.parent).encode() not in b" ".join(everything.values())
    saved = {name.removeprefix("summarizer."): x for name, x in load(trained)["model"].items()}
    kept = {name: x for name, x in saved.items() if not name.startswith("closed_book")}
    assert len(kept) < len(saved)
    weights = safetensors.torch.load(everything["model.safetensors"])
    torch.testing.assert_close(weights, kept, rtol=0, atol=0)


def test_half_stores_rounded_weights_that_load_in_32_bits(trained, export, tmp_path):
    cbsum(f"export {trained} {tmp_path}/half --half").succeeded()
    whole, half = (TrainedModel.load(x).network.state_dict() for x in (export, tmp_path / "half"))
    torch.testing.assert_close(
        half, {k: x.half().float() for k, x in whole.items()}, rtol=0, atol=0
    )
    sizes = [(x / "model.safetensors").stat().st_size for x in (export, tmp_path / "half")]
    assert sizes[1] < 0.52 * sizes[0]

    state = load(trained)
    state["model"]["summarizer.decoder.v"][0] = 1e5
    torch.save(state, tmp_path / "large.pt")
    refusal = cbsum(f"export {tmp_path}/large.pt {tmp_path}/large --half").refusal()
    assert "decoder.v is too large for 16 bits" in refusal
    assert not (tmp_path / "large").exists()


def test_it_can_be_fine_tuned_resumed_and_exported_again(corpus, data, export, tmp_path):
    splits = f"--train {corpus}/valid.jsonl --valid {corpus}/test.jsonl"
    cbsum(f"preprocess {splits} --vocab {export} --destdir {tmp_path}/d").succeeded()
    cbsum(f"preprocess {splits} --destdir {tmp_path}/other").succeeded()
    flags, model = f"--finetune-from-model {export} --lr 1e-5", "--arch cbsum_small"
    assert f"--vocab {export}" in train(tmp_path / "other", tmp_path / "m", flags, model).refusal()
    for updates in (1, 2):
        run = train(tmp_path / "d", tmp_path / "m", f"{flags} --max-update {updates}", model)
        assert ("starting from the weights" in run.succeeded().out) == (updates == 1)
    assert any("closed_book" in name for name in load(tmp_path / "m")["model"])
    cbsum(f"export {tmp_path}/m/checkpoint_last.pt {tmp_path}/again").succeeded()
    new, old = (
        safetensors.torch.load_file(x / "model.safetensors") for x in (tmp_path / "again", export)
    )
    assert 0 < max(float((new[name] - old[name]).abs().max()) for name in old) < 1e-4


def test_a_folder_is_replaced_only_when_asked(trained, export, tmp_path):
    folder = shutil.copytree(export, tmp_path / "m")
    assert "--overwrite" in cbsum(f"export {trained} {folder}").refusal()
    cbsum(f"export {trained} {folder} --overwrite").succeeded()
    assert "not a folder of" in cbsum(f"export {trained} {tmp_path} --overwrite").refusal()


def test_a_corrupt_checkpoint_is_named(trained, tmp_path):
    whole = trained.read_bytes()
    weight = load(trained)["model"]["summarizer.embedding.weight"][9].numpy().tobytes()
    for content in whole[:9_000], whole.replace(weight, weight[::-1]), whole[:200] + whole[300:]:
        (tmp_path / "bad.pt").write_bytes(content)
        line = cbsum(f"export {tmp_path}/bad.pt {tmp_path}/m").refusal()
        assert re.search(r"bad\.pt: .*damaged", line)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda content: content[:-9], "model.safetensors: cut short"),
        (
            "model.safetensors",
            lambda x: x[:-99] + bytes([x[-99] ^ 1]) + x[-98:],
            "safetensors: .* its checksum",
        ),
        (
            "model.json",
            lambda x: x.replace(b'coverage": true', b'coverage": false'),
            "json: .* its checksum",
        ),
        (
            "model.json",
            lambda x: x.replace(b'layers": 1', b'layers": 9999'),
            "--layers must be from 1 to 64",
        ),
        ("model.json", lambda x: x.replace(b'max_len": ', b'max_len": 9999'), "max_len"),
        ("model.json", lambda content: content[:-9], "model.json: damaged"),
        ("model.json", lambda x: x.replace(b'version": 4', b'version": 99'), "needs a newer"),
        ("model.json", lambda x: x.replace(b'embed_dim": 24', b'embed_dim": 9'), "does not fit"),
        ("model.json", lambda x: x.replace(b'embed_dim": 24', b'embed_dim": "a"'), "embed_dim"),
        ("model.json", lambda x: x.replace(b'penalty": 0', b'penalty": -1'), "splice_penalty"),
        ("vocabulary.txt", lambda content: b"x" + content, "vocabulary.txt: not the vocabulary"),
    ],
)
def test_a_damaged_export_is_named(corpus, export, tmp_path, name, change, message):
    folder = shutil.copytree(export, tmp_path / "m")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    assert re.search(message, cbsum(f"summarize --model {folder} {corpus}/test.jsonl").refusal())


def test_an_export_of_format_1_gives_the_summaries_of_its_release():
    """The fixture is a tiny model of made-up news, with --lowercase and --bpe 150."""
    records = read_records(FIXTURES / "export-1/summaries.jsonl")
    summarizer = Summarizer.from_pretrained(FIXTURES / "export-1/model")
    found = summarizer.summarize(record["article"] for record in records)
    assert found == [record["summary"] for record in records]


def test_an_export_of_format_2_gives_the_summaries_of_its_release(tmp_path):
    """It differs from that of format 1 only in its model.json, which has a splice penalty."""
    folder = shutil.copytree(FIXTURES / "export-1/model", tmp_path / "m")
    shutil.copy(FIXTURES / "export-2/model.json", folder)
    records = read_records(FIXTURES / "export-1/summaries.jsonl")
    summarizer, articles = Summarizer.from_pretrained(folder), [x["article"] for x in records]
    found = summarizer.summarize(articles)
    assert found == json.loads((FIXTURES / "export-2/summaries.json").read_text())
    plain = summarizer.summarize(articles, splice_penalty=0)
    assert found != plain == [record["summary"] for record in records]


def test_a_checkpoint_and_a_data_folder_of_format_2_give_the_summaries_of_their_release():
    """They are what the export of format 1 was made from."""
    data, checkpoint = FIXTURES / "format-2/data", FIXTURES / "format-2/checkpoint.pt"
    records = read_records(FIXTURES / "export-1/summaries.jsonl")
    found = Summarizer.from_pretrained(checkpoint).summarize(x["article"] for x in records)
    assert found == [record["summary"] for record in records]
    decoded = generate(data, checkpoint, "--beam 4 --max-len-b 50").succeeded().texts("D")
    assert decoded[0] == found[0].lower().replace(".", " .")


@pytest.mark.parametrize("path", ["export-3/model", "format-3/checkpoint.pt"])
def test_format_3_gives_the_summaries_of_its_release(path):
    """The fixture is a tiny model of made-up news, with the dot-product example's decoder."""
    expected = json.loads((FIXTURES / "export-3/summaries.json").read_text())
    code = FIXTURES.parents[1] / "examples/extend/dot_product"
    summarizer = Summarizer.from_pretrained(FIXTURES / path, user_dir=code)
    assert summarizer.summarize(list(expected)) == list(expected.values())


def test_a_checkpoint_of_format_1_finds_its_dictionary_or_asks_for_it(tmp_path):
    old = shutil.copytree(FIXTURES / "format-1", tmp_path / "old")
    expected = json.loads((old / "decoded.json").read_text())["texts"]
    checkpoint = old / "run/coverage/checkpoint_last.pt"
    summary = Summarizer.from_pretrained(checkpoint).summarize(expected["S"][0].replace(" .", "."))
    assert summary == expected["H"][0].replace(" .", ".")
    shutil.rmtree(old / "data")
    assert "copy that file beside it" in cbsum(f"export {checkpoint} {tmp_path}/m").refusal()
