"""What someone changes runs as they wrote it, whichever fast ops there are."""

import inspect
import pkgutil
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.functional import logsigmoid

import fairseq_cbsum
from commands import program
from fairseq_cbsum.kernels import native
from fairseq_cbsum.nn import PointerDecoder, search
from fairseq_cbsum.nn.backend.stock import STOCK, checksum
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.nn.targets import Targets
from tiny import assert_equal_enough, encode, losses, make_model, make_texts, padded

ARTICLES, SUMMARIES = make_texts(1, [9, 5, 14, 6]), make_texts(1, [4, 7, 2, 7], end=True)


def copying_model(**changes):
    """One whose attention is sharp and matters."""
    model = make_model(**changes)
    with torch.no_grad():
        model.decoder.v.mul_(4)
        model.decoder.gate.bias.sub_(2)
    return model


def outcome(model):
    """The loss, its gradient and the summaries."""
    loss = losses(model, ARTICLES, SUMMARIES).total
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    source = padded(ARTICLES).to(model.embedding.weight.device)
    found = search.beam_search(*encode([model], source), SearchSettings(2, 6, max_len_b=8))
    return loss, torch.cat([x.flatten() for x in gradients]), [x[0].words.tolist() for x in found]


def other_scores(decoder, keys, query, coverage):
    return query @ keys.mT - coverage


def other_mix(decoder, log_p_vocab, log_p_copy, gate_logit):
    """Not even proportional to P_vocab for words outside the article."""
    return torch.logaddexp(logsigmoid(gate_logit) + log_p_vocab / 3, log_p_copy - 4)


class Negated(nn.Linear):
    def forward(self, inputs):
        return -3 * super().forward(inputs)


def change(how, name, function, monkeypatch, device):
    if how == "subclass":
        parts = {"decoder": type("Mine", (PointerDecoder,), {name: function})}
        return copying_model(parts=parts).to(device)
    model = copying_model().to(device)
    if how == "class":
        monkeypatch.setattr(PointerDecoder, name, function)
    else:
        setattr(model.decoder, name, function.__get__(model.decoder))
    return model


def assert_changed_as_written(model, stock, monkeypatch):
    found = outcome(model)
    assert abs(found[0] - stock[0]) > 0.01
    assert found[2] != stock[2]
    with monkeypatch.context() as plain:
        plain.setenv("FAIRSEQ_CBSUM_KERNELS", "plain")
        written = outcome(model)
    assert_equal_enough(found[0], written[0].cpu())
    assert_equal_enough(found[1], written[1].cpu())
    assert found[2] == written[2]


@pytest.mark.parametrize("how", ["subclass", "class", "instance"])
@pytest.mark.parametrize(("name", "function"), [("scores", other_scores), ("mix", other_mix)])
def test_another_attention_or_mixture_changes_the_loss_and_the_summaries(
    kernels, device, monkeypatch, how, name, function
):
    stock = outcome(copying_model().to(device))
    assert_changed_as_written(change(how, name, function, monkeypatch, device), stock, monkeypatch)


@pytest.mark.parametrize("layer", ["input", "W_s", "vocabulary", "gate"])
@pytest.mark.parametrize("how", ["hook", "replaced"])
def test_a_layer_that_is_hooked_or_replaced_runs(kernels, device, monkeypatch, layer, how):
    stock, model = outcome(copying_model().to(device)), copying_model().to(device)
    if how == "hook":
        getattr(model.decoder, layer).register_forward_hook(lambda _, __, x: -3 * x)
    else:
        getattr(model.decoder, layer).__class__ = Negated
    assert_changed_as_written(model, stock, monkeypatch)


@pytest.mark.parametrize(
    ("old", "new"),
    [("torch.tanh(features)", "torch.sin(3 * features)"), ("logsigmoid(gate_logit) +", "-9 +")],
)
def test_an_edit_of_the_source_takes_effect(tmp_path, old, new):
    package = Path(fairseq_cbsum.__file__).parent
    copy = shutil.copytree(
        package, tmp_path / package.name, ignore=shutil.ignore_patterns("news_*")
    )
    file = copy / "nn/pointer_decoder.py"
    file.write_text(file.read_text().replace(old, new))
    script = "import test_backend as t; x = t.outcome(t.copying_model()); print(x[0].item(), x[2])"
    here = Path(__file__).parent
    paths = {"PYTHONPATH": f"{tmp_path}:{here}:{here.parent}"}
    loss, words = (
        program(f"python -c '{script}'", env=paths, cwd=tmp_path).succeeded().out.split(" ", 1)
    )
    stock = outcome(copying_model())
    assert abs(float(loss) - stock[0]) > 0.01
    assert words.strip() != str(stock[2])


def test_a_gate_in_16_bits_is_searched_as_written(kernels, monkeypatch, device):
    def gate_logit(decoder, step):
        return PointerDecoder.gate_logit(decoder, step).bfloat16()

    model = change("subclass", "gate_logit", gate_logit, monkeypatch, device)
    found = outcome(model)[2]
    monkeypatch.setenv("FAIRSEQ_CBSUM_KERNELS", "plain")
    assert found == outcome(model)[2]


def test_the_checksums_are_those_of_todays_source():
    """If you change one of these functions, change its fast op too, and then its checksum."""
    found = {}
    for name in STOCK:
        function = pkgutil.resolve_name(f"fairseq_cbsum.nn.{name.replace('.', ':', 1)}")
        found[name] = checksum(inspect.unwrap(function).__code__)
    assert {x: hex(n) for x, n in found.items()} == {x: hex(n) for x, n in STOCK.items()}


def test_the_stock_model_uses_every_kernel(monkeypatch):
    if native.library() is None:
        pytest.skip("the C kernels are not built")
    called, call = set(), native.call
    monkeypatch.setattr(native, "call", lambda name, *rest: called.add(name) or call(name, *rest))
    outcome(copying_model(layers=2))
    forward = {"lstm", "decoder", "logits"}
    search = {"mix", "constrain", "select_beams"}
    assert called == {*forward, *(f"{name}_backward" for name in forward), *search}


def test_a_loss_of_ones_own_gets_its_gradient_also_twice(kernels):
    def gradient(model):
        scores = model.decoder.score(model.encoder(padded(ARTICLES)), Targets.of(padded(SUMMARIES)))
        loss = (scores.log_probs.exp() - 1).square().sum()
        first, again = (
            torch.autograd.grad(loss, list(model.decoder.parameters()), retain_graph=True)
            for _ in range(2)
        )
        torch.testing.assert_close(first, again)
        return first

    for ours, exact in zip(
        gradient(copying_model()), gradient(copying_model().double()), strict=True
    ):
        assert_equal_enough(ours, exact)
