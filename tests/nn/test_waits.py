"""How often the host would have to wait for a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fairseq_cbsum.kernels import native
from fairseq_cbsum.nn import decoding, search, self_critical
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.nn.targets import Targets
from tiny import encode, make_model, make_texts, padded

TEXTS = make_texts(0, [7, 1, 4]), make_texts(1, [3, 5, 1], end=True)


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


def test_the_host_waits_no_more_often_for_a_longer_summary(monkeypatch, device):
    monkeypatch.setattr(native, "library", lambda: None)
    model, counts = make_model().to(device).train(), []
    for length in (3, 30):
        articles = model.encoder(padded(TEXTS[0]).to(device))
        target = padded(make_texts(0, [length, 2, length - 1], end=True)).to(device)
        with Waits() as waits:
            model.decoder.score(articles, Targets.of(target)).log_probs.sum().backward()
        counts.append(waits.count)
    assert 0 < counts[0] == counts[1]


def test_rollouts_that_look_seldom_count_nothing_after_the_end(monkeypatch):
    model = make_model(3, vocab_size=5)
    articles = model.encoder(padded(make_texts(0, [3, 4], vocab_size=5, end=True)))
    greedy = self_critical.roll_out(model.decoder, articles, self_critical.Estimator(0), 9).texts()
    monkeypatch.setattr(decoding, "_steps_between_looks", lambda _: 4)
    texts = self_critical.roll_out(model.decoder, articles, self_critical.Estimator(200), 9).texts()
    assert texts[200::201] == greedy
    assert {len(text) for text in texts} == set(range(1, 10))
    assert all(2 not in text[:-1] and (text[-1] == 2 or len(text) == 9) for text in texts)


@pytest.mark.parametrize("seed", range(4))
def test_a_beam_search_that_looks_seldom_finds_the_same(monkeypatch, seed):
    model, settings = make_model(seed, vocab_size=6), SearchSettings(3, max_len_a=1, max_len_b=4)
    articles = encode([model], padded(make_texts(seed, [9, 1, 14, 5], vocab_size=6)))

    def found():
        return [
            [x.words.tolist() for x in best] for best in search.beam_search(*articles, settings)
        ]

    expected = found()
    monkeypatch.setattr(decoding, "_steps_between_looks", lambda _: 8)
    assert found() == expected
