"""The code that is meant for a GPU, as far as the test's device can run it."""

import copy
import functools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_cbsum.nn import self_critical
from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.ops import graphed_loop, native
from tiny import assert_matches_reference, losses, make_model, make_texts, padded

TEXTS = make_texts(0, [7, 1, 4]), make_texts(1, [3, 5, 1], end=True)


@pytest.fixture
def whole_graphs(monkeypatch, device):
    """A break in the compiled step is an error. On a CPU no machine code is made, to save time."""
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiler = functools.partial(torch.compile, fullgraph=True, backend=backend)
    monkeypatch.setattr(torch, "compile", compiler)
    torch._dynamo.reset()


class Waits(TorchDispatchMode):
    """Counts the operations for whose result the host would have to wait."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        by_number = function is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        self.count += bool(waits & set(function.tags)) and not by_number
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("coverage", [False, True])
def test_the_compiled_loop_equals_the_reference(whole_graphs, device, coverage):
    model = make_model(coverage=coverage, cuda_graphs=True)
    exact = copy.deepcopy(model)
    assert_matches_reference(model, *TEXTS, device, gamma=2 / 3)
    # On a GPU the first update captures the graph, and this one replays it with other words.
    others = make_texts(2, [6, 6, 2]), make_texts(3, [4, 2, 2], end=True)
    found = losses(model, *others).total.item()
    assert found == pytest.approx(losses(exact, *others).total.item(), rel=1e-4)


def test_a_graph_is_captured_once_a_shape_and_not_replayed_before_its_backward(monkeypatch):
    events = []

    def capture(loop, samples, **options):
        events.append("capture")
        return lambda *tensors: events.append("replay") or loop(*tensors)

    monkeypatch.setattr(torch, "compile", lambda step: step)
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    monkeypatch.setattr(graphed_loop, "_can_capture", lambda _: True)
    model = make_model(cuda_graphs=True).train()
    first, second = losses(model, *TEXTS), losses(model, *TEXTS)
    assert events == ["capture", "replay"]
    (first.total + second.total).backward()
    losses(model, make_texts(2, [9, 9, 9]), make_texts(3, [2, 2, 2], end=True))
    assert events == ["capture", "replay", "replay"]


def test_the_host_waits_no_more_often_for_a_longer_summary(monkeypatch, device):
    monkeypatch.setattr(native, "library", lambda: None)
    model, counts = make_model().to(device).train(), []
    for length in (3, 30):
        articles = model.encode(padded(TEXTS[0]).to(device))
        target = padded(make_texts(0, [length, 2, length - 1], end=True)).to(device)
        with Waits() as waits:
            summaries = Summaries.of(target)
            weights = torch.ones(len(summaries.row), device=device)
            model.force_pointer(articles, summaries, weights).likelihood.weighted_sum.backward()
        counts.append(waits.count)
    assert 0 < counts[0] == counts[1]


def test_rollouts_that_look_seldom_count_nothing_after_the_end(monkeypatch):
    model = make_model(3, vocab_size=5)
    articles = model.encode(padded(make_texts(0, [3, 4], vocab_size=5, end=True)))
    greedy = self_critical.roll_out(model, articles, self_critical.Estimator(0), 9).texts()
    monkeypatch.setattr(self_critical, "_steps_between_looks", lambda _: 4)
    texts = self_critical.roll_out(model, articles, self_critical.Estimator(200), 9).texts()
    assert texts[200::201] == greedy
    assert {len(text) for text in texts} == set(range(1, 10))
    assert all(2 not in text[:-1] and (text[-1] == 2 or len(text) == 9) for text in texts)
