"""The Triton ops against the reference: on a GPU, or else in Triton's interpreter."""

import copy
import logging
import math
import sys
from pathlib import Path

import pytest
import torch

import reference
from commands import program
from fairseq_cbsum.config import EOS
from fairseq_cbsum.nn import PointerDecoder, Targets, search
from fairseq_cbsum.nn.search import SearchSettings, Splicing
from fairseq_cbsum.nn.self_critical import Estimator, roll_out
from tiny import (
    assert_equal_enough,
    assert_matches_reference,
    encode,
    make_model,
    make_texts,
    padded,
)

pytest.importorskip("triton")
TEXTS = make_texts(0, [7, 1]), make_texts(1, [2, 3], end=True)


@pytest.fixture(autouse=True)
def little_padding(monkeypatch):
    """The interpreter takes long for each step and position."""
    from fairseq_cbsum.kernels import triton_ops

    monkeypatch.setattr(triton_ops, "_SOURCE_MULTIPLE", 5)
    monkeypatch.setattr(triton_ops, "_TARGET_MULTIPLE", 2)


@pytest.fixture
def launched(monkeypatch, triton_ops):
    """The names of the kernels that were asked for."""
    names, kind = set(), type(triton_ops.kernels.mix)
    launch = kind.__getitem__
    monkeypatch.setattr(
        kind, "__getitem__", lambda x, grid: names.add(x.fn.__name__) or launch(x, grid)
    )
    return names


@pytest.mark.parametrize(
    ("widths", "sources", "targets", "coverage"),
    [
        ((1, 1, 1, 1), [1], [1], True),
        ((5, 7, 6, 19), [9, 1, 14], [4, 5, 1], True),
        ((5, 7, 6, 19), [9, 1], [2, 3], False),
        ((3, 17, 33, 70), [33, 65], [3, 2], True),
        ((2, 65, 3, 129), [131], [3], True),
    ],
)
def test_loss_and_every_gradient_equal_the_reference(
    launched, device, widths, sources, targets, coverage
):
    names = ["embed_dim", "encoder_dim", "decoder_dim", "attention_dim"]
    model = make_model(0, 0.25, coverage=coverage, **dict(zip(names, widths, strict=True)))
    texts = make_texts(0, sources), make_texts(0, targets, end=True)
    assert_matches_reference(model, *texts, device, gamma=2 / 3)
    forward = {"cell", "scores", "attend"}
    assert launched == {*forward, *(f"{name}_backward" for name in forward), "keys_backward"}


def test_several_summaries_of_an_article_and_a_first_state_of_ones_own(triton_ops, device):
    class Learnt(PointerDecoder):
        def start(self, encoded):
            state = super().start(encoded)
            coverage = encoded.states[:, :, 0].sigmoid()
            return state._replace(context=encoded.states[:, 0], coverage=coverage)

    def gradients(model, place):
        summaries = padded(make_texts(2, [2, 4, 3], end=True)).to(place)
        targets = Targets.of(summaries, torch.tensor([1, 0, 1], device=place))
        steps = model.decoder.teacher_force(model.encoder(padded(TEXTS[0]).to(place)), targets)
        loss = sum(x.sin().sum() for x in (*steps[:5], steps.attention * steps.coverage))
        return torch.autograd.grad(loss, [*model.parameters()], materialize_grads=True)

    model = make_model(parts={"decoder": Learnt}).train()
    expected = gradients(copy.deepcopy(model).double(), "cpu")
    for ours, exact in zip(gradients(model.to(device), device), expected, strict=True):
        assert_equal_enough(ours, exact)


@pytest.mark.parametrize(
    ("seed", "beam", "min_len", "no_repeat", "vocab_size", "no_pointer", "lengths"),
    [
        (0, 1, 0, 0, 13, False, [9, 1]),
        (1, 3, 4, 2, 6, False, [9, 1, 5]),
        (2, 2, 5, 1, 5, True, [3]),
        (3, 4, 2, 3, 301, False, [131]),
        (4, 5, 1, 0, 5, False, [2]),
    ],
)
def test_beams_equal_the_references(
    launched, device, seed, beam, min_len, no_repeat, vocab_size, no_pointer, lengths
):
    model = make_model(seed, vocab_size=vocab_size, no_pointer=no_pointer).requires_grad_(False)
    model.decoder.vocabulary.bias[EOS] += math.log(vocab_size) - 1
    exact, articles = copy.deepcopy(model).double(), make_texts(seed, lengths, vocab_size)
    settings = SearchSettings(beam, min_len, max_len_b=6, no_repeat_ngram_size=no_repeat)
    results = search.beam_search(*encode([model.to(device)], padded(articles).to(device)), settings)
    for article, found in zip(articles, results, strict=True):
        expected = reference.beam_search(exact, article, beam, min_len, 6, no_repeat)
        assert [h.words.tolist() for h in found] == [words for _, words in expected]
        assert [h.score for h in found] == pytest.approx([s for s, _ in expected], abs=1e-4)
    assert launched >= {"mix", "constrain", "select", "reorder", "words_of"}


@pytest.mark.parametrize(
    ("members", "options"),
    [
        (1, {"unk_penalty": 2.0, "max_len_a": 0.3}),
        (1, {"unk_penalty": math.inf, "temperature": 2.0}),
        (1, {"splicing": Splicing(1.0, (5,), ())}),
        (2, {"prefix": torch.tensor([[7], [4]])}),
    ],
)
def test_other_searches_equal_the_plain_ones(triton_ops, device, members, options):
    models, options = [make_model(seed).to(device) for seed in range(members)], dict(options)
    prefix = options.pop("prefix").to(device) if "prefix" in options else None
    settings = SearchSettings(2, 2, max_len_b=3, **options)
    articles = encode(models, padded([[4, 3, 5, 14, 3], [2]]).to(device))

    def outcome():
        found = [x for best in search.beam_search(*articles, settings, prefix) for x in best]
        greedy = roll_out(articles[0][0], articles[1][0], Estimator(0), 3).texts()
        return (
            [x.words.tolist() for x in found],
            greedy,
            pytest.approx([x.score for x in found], abs=1e-4),
        )

    found = outcome()
    for model in models:
        vars(model.kernels).update(loop=False, search=False)
    *words, scores = outcome()
    assert (*words, scores.expected) == found


def warnings(caplog):
    return [x.message for x in caplog.records if x.levelno == logging.WARNING]


def test_the_trials_pass_and_draw_no_random_number(asks_for_triton, device, caplog):
    model, before = make_model(dropout=0.5, max_source_positions=7), torch.get_rng_state()
    with caplog.at_level(logging.INFO, "fairseq_cbsum"):
        model.choose_kernels(training=False)
    assert caplog.messages == ["kernels in Triton: fused decoder's loop, fused search step"]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("fault", ["gradient", "error"])
def test_a_fault_gets_one_warning_and_the_plain_result(
    asks_for_triton, device, monkeypatch, caplog, fault
):
    ops, model = asks_for_triton, make_model(max_source_positions=7)
    keys_backward = ops.keys_backward
    if fault == "gradient":
        monkeypatch.setattr(ops, "keys_backward", lambda *x: [1.1 * y for y in keys_backward(*x)])
    else:
        monkeypatch.setattr(ops, "step_forward", None)
    model.choose_kernels(training=True)
    for _ in range(2):
        assert_matches_reference(copy.deepcopy(model), *TEXTS, device, gamma=2 / 3)
    (warning,) = warnings(caplog)
    assert "the loop kernel is off" in warning


def test_a_deeper_decoder_runs_in_plain_torch_and_says_so(triton_ops, device, caplog):
    model = make_model(layers=2)
    with caplog.at_level(logging.INFO, "fairseq_cbsum"):
        model.choose_kernels(training=True)
    assert "plain decoder's loop" in caplog.text
    assert_matches_reference(model, *TEXTS, device, gamma=2 / 3)


def test_every_kernel_compiles_for_ampere_ada_and_hopper(tmp_path):
    script, variables = Path(__file__).with_name("compile_kernels.py"), {"TRITON_INTERPRET": "0"}
    variables |= {"TRITON_CACHE_DIR": str(tmp_path), "STANDIN_GPUS": "0"}
    variables["FAIRSEQ_CBSUM_KERNELS"] = "torch"
    compiled = program(f"{sys.executable} {script}", env=variables).succeeded().out.splitlines()
    assert len(set(compiled)) == 12 * 3
