"""What someone changes runs as they wrote it, whichever kernels there are."""

import copy
import logging

import pytest
import torch
from torch import nn
from torch.nn.functional import logsigmoid

from fairseq_cbsum.kernels import native
from fairseq_cbsum.nn import PointerDecoder, search
from fairseq_cbsum.nn.model import KernelChoice
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.nn.targets import Targets
from tiny import assert_equal_enough, encode, losses, make_model, make_texts, padded

AGREES = KernelChoice._agrees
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


def in_plain_torch(model):
    plain = copy.deepcopy(model)
    vars(plain.kernels).update(lstm=False, loop=False, output=False, search=False)
    return plain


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


def assert_changed_as_written(model, default):
    found = outcome(model)
    assert abs(found[0] - default[0]) > 0.01
    assert found[2] != default[2]
    written = outcome(in_plain_torch(model))
    assert_equal_enough(found[0], written[0].cpu())
    assert_equal_enough(found[1], written[1].cpu())
    assert found[2] == written[2]


@pytest.mark.parametrize("how", ["subclass", "class", "instance"])
@pytest.mark.parametrize(("name", "function"), [("scores", other_scores), ("mix", other_mix)])
def test_another_attention_or_mixture_changes_the_loss_and_the_summaries(
    kernels, device, monkeypatch, how, name, function
):
    default = outcome(copying_model().to(device))
    assert_changed_as_written(change(how, name, function, monkeypatch, device), default)


@pytest.mark.parametrize("layer", ["input", "W_s", "vocabulary", "gate"])
@pytest.mark.parametrize("how", ["hook", "replaced"])
def test_a_layer_that_is_hooked_or_replaced_runs(kernels, device, layer, how):
    default, model = outcome(copying_model().to(device)), copying_model().to(device)
    if how == "hook":
        getattr(model.decoder, layer).register_forward_hook(lambda _, __, x: -3 * x)
    else:
        getattr(model.decoder, layer).__class__ = Negated
    assert_changed_as_written(model, default)


def test_a_gate_in_16_bits_is_searched_as_written(kernels, monkeypatch, device):
    def gate_logit(decoder, step):
        return PointerDecoder.gate_logit(decoder, step).bfloat16()

    model = change("subclass", "gate_logit", gate_logit, monkeypatch, device)
    assert outcome(model)[2] == outcome(in_plain_torch(model))[2]


def test_the_default_model_uses_every_kernel(monkeypatch):
    if native.library() is None:
        pytest.skip("the C kernels are not built")
    called, call = set(), native.call
    monkeypatch.setattr(native, "call", lambda name, *rest: called.add(name) or call(name, *rest))
    outcome(copying_model(layers=2))
    forward = {"lstm", "decoder", "logits"}
    search = {"mix", "constrain", "select_beams"}
    assert called - {"matmul"} == {*forward, *(f"{name}_backward" for name in forward), *search}
    assert ("matmul" in called) == (native.instruction_set() == "avx512")


def lone_scores(model):
    torch.manual_seed(0)
    source = padded(ARTICLES[:1])
    (found,) = search.beam_search(*encode([model], source), SearchSettings(2, 6, max_len_b=8))
    return pytest.approx([each.score for each in found], abs=1e-4)


def test_the_search_for_one_article_is_one_call(monkeypatch):
    if native.library() is None:
        pytest.skip("the C kernels are not built")
    called, call = [], native.call
    monkeypatch.setattr(
        native, "call", lambda name, *rest: called.append(name) or call(name, *rest)
    )
    with torch.no_grad():
        lone_scores(copying_model())
    assert called == ["lstm", "beam_search"]


@pytest.mark.parametrize(
    "name",
    ["embedding", "input", "output", "vocabulary", "gate", "features", "gate_logit", "dropout"],
)
def test_the_search_for_one_article_runs_what_was_changed(name):
    model = copying_model(dropout=0.5)
    default, part = lone_scores(model), getattr(model.decoder, name, None)
    if name == "dropout":
        model.embedding.train()
    elif isinstance(part, nn.Module):
        part.register_forward_hook(lambda _, __, x: -3 * x)
    else:
        setattr(model.decoder, name, lambda step: -3 * part(step))
    assert lone_scores(model).expected == lone_scores(in_plain_torch(model))
    assert lone_scores(model).expected != default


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


@pytest.mark.parametrize(
    "changes", [{}, {"coverage": False, "no_pointer": True}, {"layers": 2, "dropout": 0.5}], ids=str
)
def test_each_kernel_passes_its_trial_in_any_mode_and_draws_no_number(
    kernels, monkeypatch, changes
):
    monkeypatch.setattr(KernelChoice, "_agrees", AGREES)
    choice, before = make_model(**changes).kernels, torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        found = choice.output, choice.lstm, choice.loop, choice.search
    has_c = kernels not in ("plain", "torch")
    assert found == (kernels != "plain", has_c, has_c, has_c)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_run_tries_only_the_kernels_that_it_uses_and_each_once(monkeypatch):
    if native.library() is None:
        pytest.skip("the C kernels are not built")
    tried = []
    monkeypatch.setattr(KernelChoice, "_agrees", lambda _, name, *rest: not tried.append(name))
    model = make_model()
    model.encoder(padded(ARTICLES))
    assert tried == ["lstm"]
    losses(model, ARTICLES, SUMMARIES)
    assert tried == ["lstm", "loop", "output"]
    outcome(model)
    assert tried == ["lstm", "loop", "output", "search"]


def test_the_choice_is_one_line_of_the_log(monkeypatch, caplog):
    if native.library() is None:
        pytest.skip("the C kernels are not built")
    with caplog.at_level(logging.INFO, "fairseq_cbsum"):
        change("subclass", "scores", other_scores, monkeypatch, "cpu").choose_kernels(training=True)
    (line,) = caplog.messages
    assert line.endswith("fused LSTM, plain decoder's loop, fused output loss")
