"""An edit of any function in ``nn`` takes effect on every back end, and one of a comment has none.

A function either runs on a back end, or a kernel replaces it. All of the second kind are edited.
"""

import ast
import inspect
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fairseq_cbsum import nn
from fairseq_cbsum.config import EOS
from fairseq_cbsum.kernels import native
from fairseq_cbsum.nn import decoding as loop
from fairseq_cbsum.nn import encoder, model, search, targets
from fairseq_cbsum.nn.decoding import Decoding
from fairseq_cbsum.nn.encoder import Packing
from fairseq_cbsum.nn.extended_vocabulary import OovMap, OutputDistribution
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder, State, _PlainRecurrence
from fairseq_cbsum.nn.search import Beams, Choices, Constraints, Runs, SearchSettings, Splicing
from tiny import SIZES, encode, losses, make_model, padded

ARTICLES, SUMMARIES = [[4, 7, 3, 4, 5], [6, 4]], [[7, 4, EOS], [4, EOS]]
# The first article's summaries may end, and the second one's are cut off.
SEARCH = SearchSettings(2, 3, 1.0, 0, unk_penalty=0.3, no_repeat_ngram_size=2)
FOLDER = str(Path(nn.__file__).parent)
LIBRARY = native.library
TRITON_RESULTS = {}

EDITS = [
    (encoder.run_lstm, "inputs.size(1)), h, c", "inputs.size(1)), h, c.detach()"),
    (Packing.unpack, "self.position), packed)", "self.position), 1.01 * packed)"),
    (targets.word_log_probs, "layer(features))", "layer(features)) / 1.01"),
    (targets.logit_margin, "logits.mean(dim=1)", "logits.amax(dim=1)"),
    (PointerDecoder.scores, "coverage[..., None]", "coverage.clamp(max=1)[..., None]"),
    (PointerDecoder.attend, "a @ states", "a.detach() @ states"),
    (PointerDecoder.step, "torch.cat([c, h]", "torch.cat([h, c]"),
    (PointerDecoder.coverage_after, "step.coverage + step", "0.99 * step.coverage + step"),
    (PointerDecoder.unroll, "step.h, step.c,", "step.h, step.c.tanh(),"),
    (PointerDecoder.mix, "+ log_p_vocab", "+ 1.01 * log_p_vocab"),
    (PointerDecoder.next_word, "self.gate_logit(step)", "self.gate_logit(step) - 0.1"),
    (State.reorder, "x[rows] for", "0.9 * x[rows] for"),
    (_PlainRecurrence.__call__, "unroll(embedded", "unroll(-embedded"),
    (_PlainRecurrence.select, "Memory(keys", "Memory(2 * keys"),
    (OovMap.log_attention, "min=torch.finfo(summed.dtype).tiny", "min=0.2"),
    (OovMap.words_of, "ids, copied)", "ids, copied.clamp(max=5))"),
    (
        OutputDistribution.mixed.__func__,
        "masked_fill_(is_known, -math.inf)",
        "masked_fill_(is_known, 0)",
    ),
    (OutputDistribution.dense, "self.copied]", "self.copied - 0.1]"),
    (OutputDistribution.at, "+ self.shift", "+ self.shift - 1"),
    (OutputDistribution.penalise, "-penalty)", "-min(penalty, 0.1))"),
    (OutputDistribution.top, "= self.dense()", "= self.dense() * 1.1"),
    (OutputDistribution._split, "ids.clamp(max=", "ids.clamp(max=-3 + "),
    (Choices.enforce, "no_choice, only,", "no_choice, 2 * only,"),
    (Constraints.restrict, "length < settings.min_len", "length <= settings.min_len"),
    (search._repeating, "== beginning", "!= beginning"),
    (Beams.select, "log_probs.take(best)", "2 * log_probs.take(best)"),
]
# C replaces these too when it searches for one article.
LONE_EDITS = [
    (loop.decode.__wrapped__, "strategy.advance(rows, ids,", "strategy.advance(rows, 0 * ids,"),
    (loop._trace_back, "places < 0, 0)", "places < 1, 0)"),
    (Decoding.next_word, "decoder.coverage_after(step)", "step.coverage"),
    (Decoding.advance, "state.reorder(rows)", "state"),
    (OutputDistribution.mean.__func__, "members[0]\n", "members[0].with_temperature(2)\n"),
    (PointerDecoder.features, "step.h[:, -1]", "step.c[:, -1]"),
    (PointerDecoder.gate_logit, "step.x]", "-step.x]"),
    (Constraints.apply, "!= 1:", "!= 1 or setattr(allowed, 'shift', allowed.shift - 1):"),
    (Constraints.advance, "ids[:, None]], dim=1", "0 * ids[:, None]], dim=1"),
    (Constraints.end_id.fget, "2:3", "3:4"),
    (Runs.penalise, "self._may_end, end_id", "~self._may_end, end_id"),
    (Runs.advance, "pad(ends, (1, -1))", "ends"),
    (Beams.choose, "constraints.apply(p_attn)", "constraints.apply(p_attn.with_temperature(2))"),
    (Beams.advance, "(rows, ids,", "(rows, 0 * ids,"),
]
# These seldom matter, or their function also runs outside the search's loop.
RARE_LONE_EDITS = [
    (encoder.in_vocabulary, "words, UNK)", "words, 4)"),
    (OovMap.words_of, "ids, copied)", "ids, copied.clamp(max=5))"),
    (State.reorder, "x.index_select(0, rows)", "0.9 * x.index_select(0, rows)"),
    (Runs.advance, "followed, found)", "found, found)"),
    (Runs.advance, "followed, found)", "followed, followed)"),
    (Runs.advance, "self._may_end, self.openings", "self._may_end, True"),
    (Runs.advance, "self._next[rows]", "self._next"),
    (Runs.advance, "words, self.stops)", "words, self.stops[:1])"),
    (Runs.penalise, "oov_map.first, self._next", "oov_map.first, (self._next & oov_map.is_first)"),
    (Runs.__init__, "torch.ones_like", "torch.zeros_like"),
    (Runs.__init__, "_next = self.openings", "_next = ~self.openings"),
]
# These change the results of other searches than SEARCH.
RARE_EDITS = [
    (search._repeating, ".all(dim=2)", ".any(dim=2) | (n == 1)"),
    (search._repeating, "written.unfold", "written[:, -20:].unfold"),
    (Constraints.restrict, "_size <= length", "_size < length"),
    (Constraints.restrict, "self.limits <= length", "self.limits < length"),
    (Beams.select, "is_final[:, beam:] = False", "pass"),
    (Beams.select, "is_final &= is_final.cumsum(dim=1) <= self.wanted", "pass"),
    (Beams.select, "min(2 * beam,", "min(beam,"),
    (Choices.enforce, " | (log_probs[:, :1] == -math.inf)", ""),
    (PointerDecoder.attend, ">= lengths[:, None, None]", ">= lengths.clamp(max=6)[:, None, None]"),
    (PointerDecoder.scores, "tanh(features)", "dropout(features.tanh(), 0.1, self.training)"),
]


def names(edits):
    return [function.__qualname__ for function, _, _ in edits]


def edit(monkeypatch, function, old, new):
    """Give ``function`` the code that it has after this edit of its file."""
    source = inspect.getsource(function)
    assert old in source
    block = ast.parse(
        "if True:\n" + "".join(f" {x}" for x in source.splitlines(True)).replace(old, new)
    )
    module = compile(block, function.__code__.co_filename, "exec")
    (code,) = [x for x in module.co_consts if getattr(x, "co_name", "") == function.__name__]
    monkeypatch.setattr(function, "__code__", code)


@pytest.fixture(params=["C", "torch", "triton"])
def back_end(request, monkeypatch, device):
    if device != "cpu":
        pytest.skip("compares the back ends on a CPU")
    if request.param == "triton":
        ops = request.getfixturevalue("asks_for_triton")
        monkeypatch.setattr(ops, "_SOURCE_MULTIPLE", 1)
        monkeypatch.setattr(ops, "_TARGET_MULTIPLE", 1)
    elif request.param == "C":
        monkeypatch.setattr(native, "library", LIBRARY)
        if LIBRARY() is None:
            pytest.skip("the C kernels are not built")
    return request.param


def build():
    summarizer = make_model(1, 0.7, vocab_size=6, max_source_positions=7)
    summarizer.decoder.vocabulary.bias.data[EOS] += 15
    return summarizer


def plain():
    summarizer = build()
    vars(summarizer.kernels).update(lstm=False, loop=False, output=False, search=False)
    return summarizer


def choice(summarizer):
    return [getattr(summarizer.kernels, name) for name in ("lstm", "loop", "output", "search")]


def training(summarizer):
    """The losses without and with label smoothing, and the gradients."""
    totals = [losses(summarizer, ARTICLES, SUMMARIES, label_smoothing=x).total for x in (0, 0.1)]
    gradients = torch.autograd.grad(sum(totals), [*summarizer.parameters()], materialize_grads=True)
    return torch.cat([x.detach().flatten() for x in (*totals, *gradients)])


def decoding(summarizer):
    found = search.beam_search(*encode([summarizer], padded(ARTICLES)), SEARCH)
    return torch.cat([x for best in found for each in best for x in (each.words, each.log_probs)])


def lone_decoding(summarizer):
    settings = replace(SEARCH, min_len=8, max_len_b=4, splicing=Splicing(0.5, (3,), ()))
    (best,) = search.beam_search(*encode([summarizer], padded([[4, 7, 3, 4, 5, 7, 4]])), settings)
    return torch.cat([x for each in best for x in (each.words, each.log_probs)])


def outcome(summarizer):
    return torch.cat([training(summarizer), decoding(summarizer)])


def is_same(first, second):
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=1e-4)


def functions_that_run(work):
    seen = set()
    sys.setprofile(lambda frame, event, _: seen.add(frame.f_code) if event == "call" else None)
    try:
        work()
    finally:
        sys.setprofile(None)
    return {x for x in seen if x.co_filename.startswith(FOLDER) and not x.co_name.startswith("<")}


def test_every_function_runs_on_each_back_end_or_is_edited_below(quick_triton, back_end):
    fused, expected = build(), plain()
    choice(fused)
    replaced = functions_that_run(lambda: outcome(expected)) - functions_that_run(
        lambda: outcome(fused)
    )
    assert replaced <= {function.__code__ for function, _, _ in EDITS}
    assert back_end == "torch" or len(replaced) > 5


@pytest.mark.parametrize("back_end", ["C"], indirect=True)
def test_every_function_runs_for_one_article_or_is_edited_below(back_end):
    fused, expected = build(), plain()
    choice(fused)
    replaced = functions_that_run(lambda: lone_decoding(expected))
    replaced -= functions_that_run(lambda: lone_decoding(fused))
    # The first only says when to look for finished articles. The next two run in training.
    others = {x.__code__ for x in (loop._steps_between_looks, Packing.by_length, Packing.pack)}
    others |= {function.__code__ for function, _, _ in EDITS}
    assert replaced - others == {function.__code__ for function, _, _ in LONE_EDITS}


@pytest.mark.parametrize("back_end", ["C"], indirect=True)
@pytest.mark.parametrize(
    ("function", "old", "new"),
    LONE_EDITS + RARE_LONE_EDITS,
    ids=names(LONE_EDITS + RARE_LONE_EDITS),
)
def test_an_edit_reaches_the_search_for_one_article(back_end, monkeypatch, function, old, new):
    before = lone_decoding(plain())
    edit(monkeypatch, function, old, new)
    summarizer = build()
    assert not summarizer.kernels.search
    assert is_same(lone_decoding(summarizer), lone_decoding(plain()))
    assert not is_same(lone_decoding(plain()), before) or (function, old, new) in RARE_LONE_EDITS


@pytest.fixture
def quick_triton(back_end, monkeypatch):
    """Triton's interpreter is slow, so its side of the trials runs once, with the code unedited."""
    if back_end != "triton":
        return
    for name in ("loop", "search"):
        run = getattr(model.Trial, name)
        if name not in TRITON_RESULTS:
            kernels = native.Kernels()
            vars(kernels).update({name: True, "triton": True})
            TRITON_RESULTS[name] = run(model.Trial(build().config, kernels, "cpu", own_widths=True))

        def remembered(trial, name, run):
            return TRITON_RESULTS[name] if trial.kernels.triton else run(trial)

        monkeypatch.setattr(
            model.Trial, name, lambda x, name=name, run=run: remembered(x, name, run)
        )


@pytest.mark.parametrize(("function", "old", "new"), EDITS, ids=names(EDITS))
def test_an_edit_gives_the_plain_codes_new_result(quick_triton, monkeypatch, function, old, new):
    before = {run: run(plain()) for run in (training, decoding)}
    edit(monkeypatch, function, old, new)
    changed = [run for run in before if not is_same(run(plain()), before[run])]
    assert changed
    assert is_same(changed[0](build()), changed[0](plain()))


@pytest.mark.parametrize("back_end", ["C", "triton"], indirect=True)
@pytest.mark.parametrize(("function", "old", "new"), RARE_EDITS, ids=names(RARE_EDITS))
def test_an_edit_that_seldom_matters_is_noticed(quick_triton, monkeypatch, function, old, new):
    edit(monkeypatch, function, old, new)
    kernels = build().kernels
    assert not (kernels.loop if function in vars(PointerDecoder).values() else kernels.search)


def test_an_edited_comment_or_docstring_changes_nothing(quick_triton, back_end, monkeypatch):
    for function, _, _ in EDITS:
        if function is PointerDecoder.scores:
            edit(monkeypatch, function, "e_i = ", "The score is ")
        else:
            edit(monkeypatch, function, ":\n", ":  # A new comment.\n")
    summarizer = build()
    assert choice(summarizer) == [back_end == "C", back_end != "torch", True, back_end != "torch"]
    assert is_same(outcome(summarizer), outcome(plain()))


@pytest.mark.parametrize("back_end", ["C"], indirect=True)
def test_an_edit_is_noticed_whatever_the_models_own_initialization(back_end, monkeypatch, caplog):
    """With the paper's, w_c is 0 and tanh is linear."""
    edit(monkeypatch, PointerDecoder.scores, "+ coverage[", "- coverage[")
    summarizer = nn.ClosedBookSummarizer(nn.ModelConfig(vocab_size=6, **SIZES))
    assert choice(summarizer) == [True, False, True, True]
    (warning,) = caplog.messages
    assert warning.startswith("the loop kernel is off")
