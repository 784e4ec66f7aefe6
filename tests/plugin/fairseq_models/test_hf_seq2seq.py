"""Tiny models of `transformers` under `--arch hf_seq2seq`, against that library itself."""

import json
import shutil
import sys

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from commands import TINY, USER_DIR, cbsum, fairseq, fork_programs, read_records, write_records
from commands import load as load_checkpoint
from fairseq_cbsum import Summarizer
from fairseq_cbsum.checkpoints import load
from fairseq_cbsum.checkpoints.metadata import settings_without_paths
from fairseq_cbsum.config import EOS, PAD
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.plugin.fairseq_models.pretrained import read_metadata
from fairseq_cbsum.text import without_controls
from tiny_pretrained import PREFIX, TOKENIZERS, save_model

TEXTS = ['The river rose near Zürich, "they" said.', "Buses ran as usual on Monday (again)."]
TASK = f"--user-dir {USER_DIR} --task cbsum_stock"
BRIEF = "--batch-size 4 --log-format json --log-interval 1 --num-workers 0 --no-epoch-checkpoints"


@pytest.fixture(scope="module")
def models(corpus, tmp_path_factory):
    return {x: save_model(x, corpus, tmp_path_factory.mktemp(x)) for x in TOKENIZERS}


def theirs(folder):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def assert_same_model(folder, ours, prefix):
    model, tokenizer = theirs(folder)
    words, own_ids = [text.split() for text in TEXTS], torch.tensor(ours.vocabulary.own_ids)
    batch = ours.vocabulary.batch(words, words[::-1], ours.positions, torch.device("cpu"))
    texts = [TEXTS[place] for place in batch["order"]]
    inputs = tokenizer([prefix + x for x in texts], padding=True, return_tensors="pt")
    inputs.pop("token_type_ids", None)
    labels = tokenizer(texts[::-1], padding=True, return_tensors="pt")["input_ids"]
    assert own_ids[batch["net_input"]["src_tokens"]].equal(inputs["input_ids"])
    assert own_ids[batch["target"]].equal(labels)
    expected = model(**inputs, labels=labels).logits.log_softmax(dim=2)[:, :, own_ids]
    found = ours.network(**batch["net_input"])[0].log_softmax(dim=2)
    is_word = batch["target"] != PAD
    torch.testing.assert_close(found[is_word], expected[is_word], rtol=0, atol=1e-4)

    start = [ours.vocabulary.own_ids[x] for x in ours.vocabulary.prefix]
    for beam in (1, 3):
        ids = model.generate(
            **inputs,
            num_beams=beam,
            min_length=11 + len(start),
            max_length=12 + len(start),
            no_repeat_ngram_size=0,
            forced_bos_token_id=start[0] if start else None,
            forced_eos_token_id=None,
            suppress_tokens=[tokenizer.pad_token_id],
            logits_processor=[only_the_end_at(11 + len(start), tokenizer.eos_token_id)],
        )
        decoded = tokenizer.batch_decode(ids, skip_special_tokens=True)
        summaries = [without_controls(text).split() for text in decoded]
        settings = SearchSettings(beam=beam, min_len=10, max_len_b=10)
        found = ours.generate([text.split() for text in texts], settings, 60)
        assert [summary.words for summary in found] == summaries


def only_the_end_at(length, eos):
    """fairseq counts the probability of an end that it forces, where transformers takes it as 1."""

    def process(ids, scores):
        is_other = torch.arange(scores.size(1)) != eos
        return scores.masked_fill(is_other & (ids.size(1) == length), -torch.inf)

    return process


@pytest.mark.parametrize("family", TOKENIZERS)
def test_it_computes_and_finds_what_transformers_does(models, family):
    assert_same_model(models[family], load(models[family]), PREFIX * (family == "t5"))


@pytest.fixture(scope="module")
def vocabularies(models):
    return [load(folder).vocabulary for folder in models.values()]


@given(st.lists(st.sampled_from(["</s>", "<pad>", "<s>", "Zürich,", "don't", "3.5%", "U.S."])))
def test_any_words_come_back_as_they_were_typed(vocabularies, words):
    for vocabulary in vocabularies:
        ids = vocabulary.summary_ids(words, ())
        assert {PAD, EOS}.isdisjoint(ids)
        assert vocabulary.words([*vocabulary.prefix, *ids, EOS], ()) == words


@pytest.mark.parametrize("family", TOKENIZERS)
def test_training_rl_decoding_and_export(models, raw_data, corpus, family, tmp_path, monkeypatch):
    fork_programs(monkeypatch)
    origin, model = shutil.copytree(models[family], tmp_path / "origin"), tmp_path / "model"
    command = f"train {raw_data} --recipe small --arch hf_seq2seq --pretrained {origin}"
    command += " --source-prefix brief: --max-source-positions 40 --closed-book-dim 8 --gamma 1/2"
    command += f" --batch-size 4 --updates 5 1 1 --save-interval-updates 6 --save-dir {model}"
    cbsum(command).succeeded()
    log = (model / "xe/train.log").read_text()
    assert "100.0% of articles are truncated to 40 of the model's tokens" in log
    assert "closed_book_loss" in log
    assert "detected shared parameter: decoder.network.encoder.block" not in log
    assert "sample_reward" in (model / "rl/train.log").read_text()

    shutil.rmtree(origin)
    flags = f"{raw_data} {TASK} --path {model}/checkpoint_final.pt --max-len-b 6 --beam 2"
    decoded = fairseq("generate", f"{flags} --num-workers 0").succeeded()
    articles = [record["article"] for record in read_records(corpus / "test.jsonl")]
    ours = load(model)
    expected = ours.generate([x.split() for x in articles], SearchSettings(2, max_len_b=6), 40)
    if not ours.vocabulary.prefix:
        assert [text.split() for text in decoded.texts()] == [x.words for x in expected]
    assert len(decoded.texts()) == len(articles)
    assert "cosine" in cbsum(f"analyze memory {model} --articles {corpus}/test.jsonl").out

    back = tmp_path / "back"
    cbsum(f"export {model} {back} --transformers").succeeded()
    assert_same_model(back, ours, "brief: ")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in back.iterdir())
    card = (back / "README.md").read_text()
    assert "library_name: transformers" in card
    assert "tokenizer('brief: ' + article" in card
    assert "--max-source-positions 40 " in card
    assert "train: 640 pairs" in card
    network, tokenizer = theirs(back)
    assert tokenizer.model_max_length == 40 + len(tokenizer("")["input_ids"])
    assert network.generation_config.min_length == ours.metadata.lengths.least + len(
        tokenizer("")["input_ids"]
    )
    again = load(back).metadata
    assert again.config.max_source_positions == 40
    assert again.config.pretrained.source_prefix == "brief: "
    assert again.lengths.least == ours.metadata.lengths.least

    cbsum(f"export {model} {tmp_path}/plain.pt").succeeded()
    assert str(tmp_path).encode() not in (tmp_path / "plain.pt").read_bytes()
    with pytest.warns(UserWarning, match="longer than the model reads"):
        summaries = {
            Summarizer.from_pretrained(path).summarize(articles[0], min_len=5, max_len=8)
            for path in (model, back, tmp_path / "plain.pt")
        }
    assert len(summaries) == 1


def test_at_gamma_0_it_has_the_losses_of_a_plain_loop(models, corpus, tmp_path):
    """One batch is the whole corpus, so the order of the examples does not matter."""
    pairs = read_records(corpus / "valid.jsonl")[:4]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    cbsum(
        f"preprocess --train {tmp_path}/a.jsonl --pretokenized --destdir {tmp_path}/d"
    ).succeeded()
    flags = f"{tmp_path}/d {TASK} --arch hf_seq2seq --pretrained {models['t5']} --dropout 0 {BRIEF}"
    flags += " --criterion closed_book --gamma 0 --max-update 20 --no-save"
    flags += " --valid-subset train --disable-validation"
    steps = fairseq("train", flags).succeeded().logged("train_inner")
    assert {step["lr"] for step in steps} == {3e-4}

    model, tokenizer = theirs(models["t5"])
    articles = [PREFIX + " ".join(pair["article"].split()) for pair in pairs]
    inputs = tokenizer(articles, truncation=True, padding=True, return_tensors="pt")
    summaries = [" ".join(pair["summary"].split()) for pair in pairs]
    labels = tokenizer(summaries, padding=True, return_tensors="pt")["input_ids"]
    labels[labels == tokenizer.pad_token_id] = -100
    optimizer, bits = torch.optim.Adam(model.parameters(), 3e-4), []
    for _ in range(20):
        loss = model(inputs["input_ids"], inputs["attention_mask"], labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        bits.append(loss.item() / torch.tensor(2.0).log().item())
    assert bits[0] - bits[-1] > 0.1
    assert [step["loss"] for step in steps] == pytest.approx(bits, abs=2e-3)


@pytest.mark.parametrize("kind", ["pointer", "pretrained"])
def test_a_loss_with_weights_of_its_own(models, raw_data, data, trained, kind, tmp_path):
    """The pointer-generator starts from a checkpoint that lacks those weights."""
    flags = f"{raw_data} --task cbsum_stock --arch hf_seq2seq --pretrained {models['t5']}"
    flags += " --criterion closed_book_length --closed-book-dim 8"
    if kind == "pointer":
        flags = (
            f"{data} --task cbsum {TINY} --criterion cbsum_length --finetune-from-model {trained}"
        )
    flags += f" --user-dir {USER_DIR.parent}/examples/extend/summary_length {BRIEF}"
    flags += f" --optimizer adam --lr 1e-2 --disable-validation --save-dir {tmp_path}"
    steps = fairseq("train", f"{flags} --max-update 30").succeeded().logged("train_inner")
    assert steps[-1]["length_loss"] < steps[0]["length_loss"] / 10
    before = load_checkpoint(tmp_path)["criterion"]["length.predict.weight"]
    # Another factor for the closed-book decoder leaves the other weights as they are.
    flags += " --closed-book-lr-factor 2" if kind == "pretrained" else ""
    (step,) = fairseq("train", f"{flags} --max-update 31").succeeded().logged("train_inner")
    assert step["length_loss"] < steps[0]["length_loss"] / 10
    change = load_checkpoint(tmp_path)["criterion"]["length.predict.weight"] - before
    assert 0 < change.abs().max() < 0.02


@pytest.mark.parametrize("claim", [False, True])
def test_an_output_layer_of_its_own_stays_apart_from_the_embedding(models, claim, tmp_path):
    """transformers 5 saves Flan-T5 with the claim that the two are tied."""
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(models["t5"], tmp_path / "untied")
    weights, config = load_file(folder / "model.safetensors"), folder / "config.json"
    weights["lm_head.weight"] = weights["shared.weight"].flip(0)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": claim}))
    cbsum(f"export {folder} {tmp_path}/back --transformers").succeeded()
    assert_same_model(folder, load(tmp_path / "back"), PREFIX)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("{raw} --task cbsum_stock", "needs --pretrained"),
        ("{raw} --pretrained {t5} --criterion closed_book", "needs --task cbsum_stock"),
        ("{tokenised} --task cbsum_stock --pretrained {t5}", "with --pretokenized"),
        ("{raw} --task cbsum_stock --pretrained {raw}", "transformers cannot load it"),
    ],
)
def test_a_training_that_cannot_be_right_is_refused(models, raw_data, data, flags, words, tmp_path):
    flags = flags.format(raw=raw_data, tokenised=data, t5=models["t5"])
    command = f"{flags} --user-dir {USER_DIR} --arch hf_seq2seq {BRIEF} --save-dir {tmp_path}"
    assert words in fairseq("train", command).refusal()


def test_a_corpus_that_came_tokenised_in_lower_case_is_taken(models, tmp_path):
    pairs = [{"article": f"river {n} rose , they said .", "summary": "it rose ."} for n in range(9)]
    file = write_records(tmp_path / "pairs.jsonl", pairs)
    cbsum(f"preprocess --train {file} --split 70/30 --destdir {tmp_path}/d").succeeded()
    assert json.loads((tmp_path / "d/cbsum.json").read_text())["text"]["lowercase"]
    flags = f"{tmp_path}/d {TASK} --arch hf_seq2seq --pretrained {models['t5']} {BRIEF}"
    flags += " --criterion closed_book --max-update 1"
    fairseq("train", f"{flags} --save-dir {tmp_path}/m").succeeded()


def test_no_model_but_an_export_is_replaced(models, tmp_path):
    own, back = shutil.copytree(models["t5"], tmp_path / "own"), tmp_path / "back"
    cbsum(f"export {own} {back} --transformers").succeeded()
    assert f"tokenizer({PREFIX!r} + article" in (back / "README.md").read_text()
    assert "also an input" in cbsum(f"export {back} {back} --transformers --overwrite").refusal()
    assert "choose another" in cbsum(f"export {back} {own} --transformers --overwrite").refusal()
    cbsum(f"export {own} {back} --transformers --overwrite").succeeded()


def test_a_training_inside_the_models_own_folder(models, raw_data, tmp_path):
    own = shutil.copytree(models["t5"], tmp_path / "secret-t5")
    flags = f"{raw_data} {TASK} --arch hf_seq2seq --criterion closed_book {BRIEF} --max-update 1"
    fairseq("train", f"{flags} --pretrained {own.name} --save-dir {own}", cwd=tmp_path).succeeded()
    assert load(own).path == own / "checkpoint_best.pt"
    cbsum(f"export {own} {tmp_path}/back --transformers").succeeded()
    assert "--lr 0.0003 " in (tmp_path / "back/README.md").read_text()
    cbsum(f"export {own} {tmp_path}/plain.pt").succeeded()
    assert b"secret-t5" not in (tmp_path / "plain.pt").read_bytes()
    flags += f" --finetune-from-model {tmp_path}/plain.pt --pretrained {models['bart']}"
    assert "another model than --pretrained" in fairseq("train", flags).refusal()


def test_the_settings_of_a_models_parts_lose_their_paths():
    settings = {"encoder": {"_name_or_path": "/home/ann/bert", "vocab_size": 9}}
    assert json.loads(settings_without_paths(json.dumps(settings))) == {
        "encoder": {"vocab_size": 9}
    }


def test_lengths_are_read_as_they_were_written(models, tmp_path):
    """transformers 4 has a `max_length` of 20 where its version 5 has none."""
    folder = shutil.copytree(models["bart"], tmp_path / "model")
    for written, lengths in ({}, (1, 139)), ({"min_length": 7, "max_length": 20}, (5, 17)):
        (folder / "generation_config.json").write_text(json.dumps(written))
        assert read_metadata(str(folder)).lengths == lengths


def test_a_models_own_code_is_never_run(models, tmp_path):
    folder = shutil.copytree(models["t5"], tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert Summarizer.from_pretrained(folder).summarize(TEXTS[0], max_len=5)
    assert not (tmp_path / "ran").exists()


def test_the_missing_library_is_named(models, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install transformers" in cbsum(f"export {models['t5']} unused.pt").refusal()
