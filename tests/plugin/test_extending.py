"""A user's own `--user-dir`, through the stock commands."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import commands
from commands import TINY, cbsum, generate, load, program, read_records, train
from fairseq_cbsum import TrainedModel

EXAMPLES = Path(__file__).parents[2] / "examples/extend"
SUBCLASSES = """
from dataclasses import dataclass

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.models import register_model, register_model_architecture
from fairseq.tasks import register_task

from fairseq_cbsum import plugin


@register_task("my_task", dataclass=plugin.TaskFlags)
class MyTask(plugin.CbsumTask):
    pass


@register_model("my_model", dataclass=plugin.ModelFlags)
class MyModel(plugin.CbsumModel):
    def __init__(self, summarizer):
        super().__init__(summarizer)
        self.register_buffer("seen", torch.zeros(1))


@dataclass
class OwnFlags(plugin.ModelFlags):
    knob: int = plugin.flag("a flag of one's own", 1)


@register_model("with_knob", dataclass=OwnFlags)
class WithKnob(plugin.CbsumModel):
    pass


plugin.register_architecture("knob_small", "cbsum_small", "with_knob", knob=2)
plugin.register_architecture("knob_derived", "knob_small", layers=2)


@register_model("forgetful_model")
class Forgetful(plugin.CbsumModel):
    pass


@register_model_architecture("forgetful_model", "forgetful")
@register_model_architecture("my_model", "my_tiny")
def my_tiny(args):
    args.vocab_size = getattr(args, "vocab_size", 99)
    for name in ("embed_dim", "encoder_dim", "decoder_dim", "attention_dim", "output_dim"):
        setattr(args, name, getattr(args, name, 7))


@dataclass
class MyFlags(plugin.CrossEntropyFlags):
    state_weight: float = plugin.flag("weight of the final state's size", 0.0)


@register_criterion("my_xe", dataclass=MyFlags)
class MyCrossEntropy(plugin.CbsumCrossEntropy):
    def losses(self, summarizer, encoded, targets):
        found, size = super().losses(summarizer, encoded, targets), (encoded.h + 1).square().sum()
        total = found.total + self.cfg.state_weight * size
        return found._replace(total=total, parts=found.parts | {"state_loss": size})


@register_criterion("my_rl", dataclass=plugin.ReinforcementFlags)
class MyReinforcement(plugin.CbsumReinforcement):
    def rewards(self, sample, owners, summaries):
        return [0.25] * len(summaries)


@register_criterion("habitual")
class Habitual(FairseqCriterion):
    def forward(self, model, sample, reduce=True):
        output = model(**sample["net_input"])
        log_probs = model.get_normalized_probs(output, log_probs=True).flatten(0, 1)
        targets = model.get_targets(sample, output).flatten()
        loss = torch.nn.functional.nll_loss(log_probs, targets, ignore_index=1, reduction="sum")
        return loss, sample["ntokens"], {"loss": loss.item(), "ntokens": sample["ntokens"]}

    @staticmethod
    def reduce_metrics(logs):
        from fairseq.logging import metrics

        words = sum(log["ntokens"] for log in logs)
        metrics.log_scalar("loss", sum(log["loss"] for log in logs) / words, words, round=4)
"""


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code") / "my_own"
    folder.mkdir()
    (folder / "__init__.py").write_text(SUBCLASSES)
    return f"--user-dir {folder}"


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    """Of the layout of the example's own model, and needs no download."""
    transformers = pytest.importorskip("transformers")
    folder, letters = tmp_path_factory.mktemp("bert"), [*"abcdefghijklmnopqrstuvwxyz"]
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        ".",
        *letters,
        *(f"##{x}" for x in letters),
    ]
    (folder / "vocab.txt").write_text("\n".join(pieces))
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
    }
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=128, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("example", "architecture", "weight"),
    [
        ("dot_product", "cbsum_dot", "decoder.coverage_weight"),
        ("bag_of_words", "cbsum_bow", "closed_book.hidden.weight"),
        ("pretrained_encoder", "cbsum_minilm", "encoder.projection.weight"),
    ],
)
def test_an_example_trains_decodes_exports_and_summarizes(
    data, corpus, tmp_path, monkeypatch, request, example, architecture, weight
):
    assert len((EXAMPLES / example / "__init__.py").read_text().splitlines()) < 80
    code, model = f"--user-dir {EXAMPLES / example}", TINY.replace("cbsum_small", architecture)
    if example == "pretrained_encoder":
        (tmp_path / "bert").symlink_to(request.getfixturevalue("tiny_bert"))
        model += " --pretrained bert"
    monkeypatch.chdir(tmp_path)
    train, generate = (partial(x, cwd=tmp_path) for x in (commands.train, commands.generate))
    log = train(data, tmp_path, f"{code} --coverage --max-update 20 --log-interval 10", model)
    first, second = log.succeeded().logged("train_inner")
    assert all(second[x] < first[x] for x in ("pointer_loss", "closed_book_loss"))
    checkpoint = tmp_path / "checkpoint_last.pt"
    flags = f"{code} --coverage --criterion cbsum_rl --rl-lambda 0.5 --max-target-positions 9"
    train(
        data, tmp_path / "rl", f"{flags} --max-update 1 --finetune-from-model {checkpoint}", model
    ).succeeded()
    before, after = (load(x)["model"][f"summarizer.{weight}"] for x in (tmp_path, tmp_path / "rl"))
    assert not torch.equal(before, after)

    if example == "dot_product":
        plain = train(data, tmp_path / "plain", f"--finetune-from-model {checkpoint}")
        assert "--discard decoder" in plain.refusal()

    search = "--beam 2 --min-len 5 --no-repeat-ngram-size 3"
    decoded = generate(data, checkpoint, f"{code} {search} --max-len-b 5 --unkpen inf").succeeded()
    assert f"needs the module {example}" in generate(data, checkpoint).refusal()
    cbsum(f"export {checkpoint} {tmp_path}/m {code}").succeeded()
    summarize = f"summarize --model {tmp_path}/m {corpus}/test.jsonl {search} --max-len 5"
    found = cbsum(f"{summarize} {code}").succeeded().out.splitlines()
    assert [x.split()[0].lower() for x in found] == [x.split()[0].lower() for x in decoded.texts()]
    if example != "bag_of_words":  # Its export has no second decoder, and so is a stock model.
        assert f"needs the module {example}" in program(f"cbsum {summarize}").refusal()


def test_the_pretrained_weights_are_kept_unless_they_are_to_be_tuned(data, tiny_bert, tmp_path):
    from safetensors.torch import load_file

    name = "encoder.layer.0.output.dense.weight"
    model = TINY.replace(
        "cbsum_small", f"cbsum_minilm --weight-init paper --pretrained {tiny_bert}"
    )
    flags = f"--user-dir {EXAMPLES}/pretrained_encoder --max-update 2 --disable-validation"
    train(data, tmp_path, f"{flags} --tune-pretrained --lr 1e-5", model).succeeded()
    change = load(tmp_path)["model"][f"summarizer.encoder.transformer.{name}"]
    assert 0 < (change - load_file(tiny_bert / "model.safetensors")[name]).abs().max() < 1e-4


def test_subclasses_and_an_architecture_of_fairseqs_kind(data, corpus, mine, tmp_path):
    flags, model = f"{mine} --task my_task --max-update 2", "--arch my_tiny --output-dim 5"
    run = train(data, tmp_path, f"{flags} --criterion my_xe --state-weight 2", model).succeeded()
    (log,) = run.logged("train")
    mixed = (log["pointer_loss"] + 2 * log["closed_book_loss"]) / 3 + 2 * log["state_loss"]
    assert log["loss"] == pytest.approx(mixed, abs=1e-3)
    assert load(tmp_path)["model"]["summarizer.decoder.vocabulary.weight"].shape == (99, 5)
    checkpoint = tmp_path / "checkpoint_last.pt"
    flags += f" --criterion my_rl --max-target-positions 5 --finetune-from-model {checkpoint}"
    assert train(data, tmp_path / "rl", flags, model).logged("train")[0]["greedy_reward"] == 0.25

    flags += " --criterion my_xe --state-weight 2 --rl-lambda 1/2"
    (log,) = train(data, tmp_path / "own", flags, model).succeeded().logged("train")
    mixed = (log["pointer_loss"] + 2 * log["closed_book_loss"]) / 3 + 2 * log["state_loss"]
    assert log["loss"] == pytest.approx((log["rl_loss"] + mixed) / 2, abs=1e-3)

    assert len(generate(data, checkpoint, f"{mine} --task my_task --max-len-b 3").texts()) == 12
    assert "needs the module my_own" in generate(data, checkpoint).refusal()
    # None of its parts is the user's own.
    found = cbsum(f"summarize --model {checkpoint} {corpus}/test.jsonl --max-len 3").succeeded()
    assert len(found.out.splitlines()) == len(read_records(corpus / "test.jsonl"))
    assert "dataclass=ModelFlags" in train(data, tmp_path / "x", mine, "--arch forgetful").refusal()


def test_a_flag_of_ones_own_is_inherited_stored_and_compared(data, mine, tmp_path):
    model, flags = TINY.replace("cbsum_small", "knob_derived"), f"{mine} --max-update 1"
    train(data, tmp_path, flags, model).succeeded()
    assert TrainedModel.load(tmp_path).description.config.options == {"knob": 2}
    cbsum(f"export {tmp_path} {tmp_path}/m").succeeded()
    run = train(data, tmp_path / "n", f"{flags} --knob 3 --finetune-from-model {tmp_path}/m", model)
    assert "has --knob 2, but this run has 3" in run.succeeded().out
    train(data, tmp_path / "n", f"{mine} --max-update 2", model).succeeded()
    assert load(tmp_path / "n")["cfg"]["model"]["knob"] == 3


def test_a_criterion_written_as_for_any_fairseq_model(data, mine, tmp_path):
    flags = f"{mine} --max-update 3 --dropout 0"
    theirs = train(data, tmp_path / "a", f"{flags} --criterion habitual").succeeded()
    ours = train(data, tmp_path / "b", f"{flags} --gamma 0 --loss-average token").succeeded()
    for split in ("train", "valid"):
        assert theirs.logged(split)[0]["loss"] == pytest.approx(
            ours.logged(split)[0]["loss"], abs=1e-3
        )


@pytest.mark.parametrize(
    ("name", "message"),
    [("trap:Decoder", "needs the module trap"), ("os:system", "no decoder class named system")],
)
def test_a_model_file_gets_no_code_run(corpus, trained, tmp_path, monkeypatch, name, message):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    state = load(shutil.copy(trained, tmp_path))
    flags = state["cfg"]["model"]
    flags["data_stamp"] = json.dumps(
        json.loads(flags["data_stamp"]) | {"classes": {"decoder": name}}
    )
    state["cfg"]["common"]["user_dir"] = str(tmp_path / "trap.py")
    torch.save(state, tmp_path / "other.pt")
    assert message in cbsum(f"summarize --model {tmp_path}/other.pt {corpus}/test.jsonl").refusal()
    assert not (tmp_path / "ran").exists()
