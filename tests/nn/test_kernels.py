"""The kernels on their own, at sizes that the whole-model tests do not reach."""

import copy
import gc
import math
import weakref

import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import reference
from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels import output_layer as output
from fairseq_cbsum.kernels.native import scale_and_clip
from fairseq_cbsum.nn.encoder import project, run_lstm
from fairseq_cbsum.nn.extended_vocabulary import (
    LOG_ZERO,
    OutputDistribution,
    draw_by_blocks,
)
from fairseq_cbsum.nn.model import ClosedBookSummarizer, KernelChoice
from fairseq_cbsum.nn.pointer_decoder import logsumexp
from tiny import (
    SIZES,
    VOCAB,
    assert_equal_enough,
    assert_matches_reference,
    losses,
    make_model,
    make_texts,
)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 2000), st.integers(1, 40), st.integers(1, 40), st.floats(0, 1))
def test_top_is_topk_after_logits_were_lowered(kernels, words, rows, k, share):
    torch.manual_seed(words)
    layer, features = torch.nn.Linear(3, words).requires_grad_(False), torch.randn(rows, 3)
    values, bounds = layer(features), None
    if native.library():
        values, _, bounds = output.logits(features, layer.weight, layer.bias)
    values[(torch.rand(rows, words) < share) & (values > values.median() - share)] = -math.inf
    p_attn = OutputDistribution(values, torch.randn(rows, 1), torch.randn(rows, 5), bounds)
    (best, columns), dense = p_attn.top(k), p_attn.dense()
    assert torch.equal(best, dense.topk(min(k, words + 5)).values)
    assert torch.equal(dense.gather(1, columns)[best.isfinite()], best[best.isfinite()])


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 220), st.integers(1, 1100), st.integers(1, 70), st.integers(1, 3), st.data())
def test_matmul_is_torchs(kernels, use_threads, rows, depth, columns, threads, data):
    use_threads(threads)
    torch.manual_seed(rows)
    a, b = torch.randn(rows, depth), torch.randn(depth, columns)
    if data.draw(st.booleans()):
        a = a.t().contiguous().t()
    assert_equal_enough(native.matmul(a, b), a.double() @ b.double())
    with pytest.raises(RuntimeError, match="shapes"):
        native.matmul(a, torch.randn(depth + 1, columns))
    if native.multiplies(native.HALVES):
        rounded = a.bfloat16().double() @ b.bfloat16().double()
        assert_equal_enough(native.matmul(a, b, native.HALVES), rounded)


def gradients_of(results, inputs):
    weights = torch.Generator().manual_seed(0)
    loss = sum((x * torch.randn(x.shape, generator=weights)).sum() for x in results)
    return torch.autograd.grad(loss, inputs)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(1, 120), min_size=1, max_size=19),
    st.sampled_from([(3, 5), (16, 16), (33, 48)]),
    st.booleans(),
    st.integers(1, 5),
)
@example([2] * 300, (3, 5), False, 1)
@example([120, 97] * 9, (16, 16), True, 2)
def test_the_lstm_over_many_words(kernels, use_threads, lengths, sizes, bidirectional, threads):
    """The kernel sums the weights' gradient over a few hundred words at a time."""
    use_threads(threads)
    torch.manual_seed(len(lengths))
    lstm = torch.nn.LSTM(*sizes, bidirectional=bidirectional)
    inputs = torch.randn(len(lengths), max(lengths), sizes[0])
    found = []
    for dtype in (torch.float32, torch.float64):
        layer, x = copy.deepcopy(lstm).to(dtype), inputs.to(dtype).requires_grad_()
        read = 2 * x
        results = run_lstm(layer, read, torch.tensor(lengths), KernelChoice(ModelConfig(VOCAB)))
        # As a residual connection would.
        read += 1
        found.append([*results, *gradients_of(results, [x, *layer.parameters()])])
    for ours, exact in zip(*found, strict=True):
        assert_equal_enough(ours, exact)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("rows", [(), (0,), (3, 50)])
def test_project_is_the_linear_layer_up_to_second_derivatives(kernels, rows, bias):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(37, 70, bias), torch.randn(*rows, 37, requires_grad=True)
    found = []
    for result in (project(layer, inputs, KernelChoice(ModelConfig(VOCAB))), layer(inputs)):
        wrt = [inputs, *layer.parameters()]
        (slope,) = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
        found.append([result, *gradients_of([result, slope], wrt)])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("threads", [1, 2])
def test_more_articles_than_the_threads_take_at_a_time(kernels, use_threads, threads):
    use_threads(threads)
    lengths = [3, 9, 1, 7, 12, 5, 8, 2, 6, 4, 11]
    articles, summaries = make_texts(0, lengths), make_texts(1, lengths[::-1], end=True)
    assert_matches_reference(make_model(0), articles, summaries, "cpu", gamma=0.5)


def test_logsumexp_is_torchs_with_ties_and_empty_rows():
    rows = [[-1.0, -1.0, -3.0], [LOG_ZERO, -200.0, LOG_ZERO], [LOG_ZERO] * 3]
    values = torch.tensor(rows, requires_grad=True)
    ours, theirs = logsumexp(values), values.logsumexp(dim=1)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(gradients_of([x[:2]], [values]) for x in (ours, theirs)))


@pytest.mark.parametrize("transposed", [False, True])
def test_draw_by_blocks_follows_the_weights(transposed):
    torch.manual_seed(0)
    weights = {0: 0.1, 127: 0.2, 128: 0.3, 299: 0.4}
    values = torch.full((20_000, 300), -math.inf)
    values[:, list(weights)] = torch.tensor(list(weights.values())).log() - 500
    log_sum, columns = draw_by_blocks(values.t().contiguous().t() if transposed else values)
    drawn, counts = columns.unique(return_counts=True)
    assert drawn.tolist() == list(weights)
    assert (counts / 20_000).tolist() == pytest.approx(list(weights.values()), abs=0.015)
    torch.testing.assert_close(log_sum, torch.full_like(log_sum, -500))


@pytest.mark.parametrize("announced", ["rightly", "wrongly", "not"])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_the_output_layer_in_several_chunks(kernels, use_threads, monkeypatch, threads, announced):
    use_threads(threads)
    monkeypatch.setattr(output, "_CHUNK", 40 * 1000)
    torch.manual_seed(0)
    layer, features = torch.nn.Linear(50, 1000), (8 * torch.randn(101, 50)).requires_grad_()
    words, weights = torch.randint(1000, (101,)), torch.randn(101)
    exact, exact_features = (
        copy.deepcopy(layer).double(),
        features.detach().double().requires_grad_(),
    )
    expected = exact(exact_features).log_softmax(dim=1)[torch.arange(101), words]
    (3 * weights * expected).sum().backward()
    hint, sweeps, sweep = weights + 1e-3 * (announced == "wrongly"), [], output._sweep
    monkeypatch.setattr(output, "_sweep", lambda *given: sweeps.append(1) or sweep(*given))
    loss = None if announced == "not" else lambda log_probs, rows: hint[rows] @ log_probs
    result = output.word_log_probs(layer, features, words, loss)
    (3 * weights @ result).backward()
    assert len(sweeps) == (1 if announced == "rightly" else 2)
    assert_equal_enough(result, expected)
    for ours, theirs in (
        (features, exact_features),
        (layer.weight, exact.weight),
        (layer.bias, exact.bias),
    ):
        assert_equal_enough(ours.grad, theirs.grad)


@given(st.floats(0.01, 2), st.sampled_from([0, 0.5, 100]))
def test_scale_and_clip_is_torchs_clipping_of_the_scaled_gradients(scale, max_norm):
    ours, theirs = ([torch.zeros(3, 2), torch.zeros(4), torch.zeros(1)] for _ in range(2))
    for first, second in zip(ours[:2], theirs, strict=False):
        first.grad = torch.arange(first.numel()).view_as(first) - 2.5
        second.grad = scale * first.grad
    norm = torch.nn.utils.clip_grad_norm_(theirs, max_norm or math.inf)
    torch.testing.assert_close(scale_and_clip(ours, scale, max_norm), norm)
    torch.testing.assert_close([x.grad for x in ours[:2]], [x.grad for x in theirs[:2]])


def test_the_papers_widths_equal_the_reference(kernels, device, use_threads):
    use_threads(2)
    widths = {"embed_dim": 128, "encoder_dim": 256, "decoder_dim": 256, "attention_dim": 512}
    model = make_model(0, 0.06, vocab_size=2000, output_dim=256, **widths)
    articles, summaries = make_texts(0, [40, 23], 2000), make_texts(0, [5, 8], 2000, end=True)
    assert_matches_reference(model, articles, summaries, device, gamma=2 / 3)


def test_the_gradients_of_the_papers_initialization_keep_their_digits(kernels):
    """Many are far below the usual absolute tolerance, and training starts from them."""
    torch.manual_seed(0)
    model = ClosedBookSummarizer(ModelConfig(vocab_size=VOCAB, **SIZES))
    texts = make_texts(0, [9, 14]), make_texts(0, [5, 8], end=True)
    exact = copy.deepcopy(model).double()
    reference.loss(exact, *texts, gamma=2 / 3).backward()
    result = losses(model, *texts, gamma=2 / 3)
    (result.total / result.size).backward()
    for (name, weight), other in zip(model.named_parameters(), exact.parameters(), strict=True):
        # While tanh is linear, W_s shifts all scores alike, so its gradient is only rounding.
        if other.grad is not None and "W_s" not in name:
            scale = other.grad.abs().max()
            assert_equal_enough(weight.grad / scale, other.grad / scale, name)


@pytest.mark.parametrize("backward", [True, False])
def test_an_updates_memory_is_freed_without_the_garbage_collector(kernels, backward):
    model, seen = make_model().train(), []
    model.decoder.W_h.register_forward_hook(
        lambda _, __, keys: seen.append(weakref.ref(keys.untyped_storage()))
    )
    gc.disable()
    try:
        result = losses(model, make_texts(0, [5, 4]), make_texts(0, [3, 2], end=True))
        if backward:
            result.total.backward()
        del result
        assert [reference() for reference in seen] == [None]
    finally:
        gc.enable()


def test_without_the_library_it_says_so_once_and_computes_the_same(monkeypatch, tmp_path, caplog):
    texts = make_texts(0, [5, 4]), make_texts(0, [3, 2], end=True)
    monkeypatch.delenv("FAIRSEQ_CBSUM_KERNELS", raising=False)
    expected = losses(make_model(), *texts).total.item()
    monkeypatch.setattr(native, "__file__", str(tmp_path / "native.py"))
    native.library.cache_clear()
    caplog.clear()
    try:
        found = [losses(make_model(), *texts).total.item() for _ in range(2)]
    finally:
        native.library.cache_clear()
    assert found == pytest.approx([expected] * 2, rel=1e-5)
    assert ["slower path" in message for message in caplog.messages] == [True]
