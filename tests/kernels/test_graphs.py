"""CUDA graphs, 16 bits, and how often the host waits."""

import copy

import pytest
import torch

import reference
from fairseq_cbsum.config import EOS
from fairseq_cbsum.kernels.output_layer import word_log_probs
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.nn.self_critical import Estimator, roll_out
from tiny import assert_equal_enough, encode, losses, make_model, make_texts, padded

pytestmark = pytest.mark.usefixtures("needs_gpu")
BATCHES = [(make_texts(i, [7, 1 + i]), make_texts(i, [2, 3 - i], end=True)) for i in range(3)]


@pytest.fixture
def workspace(triton_ops, monkeypatch):
    monkeypatch.setattr(triton_ops, "_SOURCE_MULTIPLE", 10)
    monkeypatch.setattr(triton_ops, "_TARGET_MULTIPLE", 4)
    return triton_ops


@pytest.mark.parametrize(("most", "at_once", "kept"), [(16, False, 1), (16, True, 3), (1, True, 1)])
def test_gradients_add_up_over_batches_that_share_a_graph(
    workspace, monkeypatch, most, at_once, kept
):
    monkeypatch.setattr(workspace, "MOST_KEPT", most)
    model = make_model()
    exact = copy.deepcopy(model).double()
    sum(2 * reference.loss(exact, *batch, gamma=2 / 3) for batch in BATCHES).backward()
    model.cuda().train()
    if at_once:
        sum(losses(model, *batch).total for batch in BATCHES).backward()
    for batch in () if at_once else BATCHES:
        losses(model, *batch).total.backward()
    assert len(workspace._kept) == kept
    assert all(x.forward.__name__ == "replay" for x in workspace._kept)
    for (name, weight), other in zip(model.named_parameters(), exact.parameters(), strict=True):
        assert_equal_enough(weight.grad, other.grad, name)


def test_in_fp16_the_gradient_of_rare_words_gains_from_the_losss_scale():
    torch.manual_seed(0)
    layer, features = torch.nn.Linear(16, 2000).half(), torch.randn(64, 16).half()
    with torch.no_grad():
        layer.bias[100:] -= 11
    exact, words = copy.deepcopy(layer).double(), torch.randint(100, (64,))
    exact(features.double()).log_softmax(dim=1)[torch.arange(64), words].mean().backward()
    weights = torch.full([64], 1 / 64).cuda()
    with torch.autocast("cuda", torch.float16):
        arguments = layer.cuda(), features.cuda(), words.cuda(), lambda x, rows: weights[rows] @ x
        (4096 * (weights * word_log_probs(*arguments)).sum()).backward()
    rare, wanted = layer.weight.grad[100:].cpu().double() / 4096, exact.weight.grad[100:]
    assert (rare - wanted).norm() < 0.01 * wanted.norm()


def test_with_bfloat16_no_lstm_runs_in_fp16():
    model, seen = make_model(cbsum_bf16=True).cuda().train(), []
    for lstm in (model.encoder.lstm, model.closed_book.lstm):
        lstm.register_forward_hook(lambda _, __, output: seen.append(output[0].data.dtype))
    losses(model, *BATCHES[0])
    assert seen == [torch.float32] * 2


@pytest.mark.parametrize("path", ["plain", "triton"])
def test_the_host_waits_twice_for_a_loss_and_every_8_steps_of_a_search(path, request):
    counts = pytest.importorskip("standin", reason="only the stand-in counts waits").counts
    if path == "triton":
        request.getfixturevalue("workspace")

    def waits(work):
        before = counts().waits
        work()
        return counts().waits - before

    model = make_model().cuda().train()
    model.choose_kernels(training=True)
    # Two are the test's own copies to the device. The log's figures make the criterion's third.
    assert waits(lambda: losses(model, *BATCHES[0]).total.backward()) == 2 + 2
    with torch.no_grad():
        model.decoder.vocabulary.bias[EOS] -= 99
    decoders, encoded = encode([model], padded(BATCHES[0][0][:1]).cuda())
    for work in (
        lambda steps: search.beam_search(decoders, encoded, SearchSettings(2, max_len_b=steps)),
        lambda steps: roll_out(decoders[0], encoded[0], Estimator(), steps),
    ):
        assert waits(lambda work=work: work(19)) - waits(lambda work=work: work(3)) == 2
