"""`TrainedModel`, and what `Summarizer` leaves alone."""

import pytest
import torch

import reference
from commands import cbsum, load, program, read_records
from fairseq_cbsum import CbsumError, Summarizer, TrainedModel
from tiny import assert_equal_enough

HOST = """
import sys, torch, fairseq
from fairseq.distributed import utils
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase as Layer

def state():
    patched = Layer.__init__, utils._infer_torch_distributed_launch_init, sys.excepthook
    allowed = set(torch.serialization.get_safe_globals())
    loader = allowed, fairseq.checkpoint_utils.load_checkpoint_to_cpu
    return patched, loader, torch.get_rng_state().tolist(), torch.get_num_threads(), [*sys.path]

before = state()
from fairseq_cbsum import Summarizer
assert Summarizer.from_pretrained(sys.argv[1]).summarize("It rained in Ulm.")
assert state() == before
"""


def test_an_inspection_is_what_the_reference_computes(corpus, trained):
    model, record = TrainedModel.load(trained), read_records(corpus / "test.jsonl")[0]
    found = model.inspect(record["article"], record["summary"] + " Quux")
    article, summary = model.batch([found.article, found.summary[:-1]]).ids.tolist()
    summary = [*summary[: len(found.summary) - 1], reference.EOS]
    plain = reference.Reference(model.network.double(), article)
    pointer, closed_book, repeated = plain.losses(summary)
    first = plain.predict(plain.embed([reference.BOS])[0], plain.start)
    assert_equal_enough(found.pointer_log_probs, -pointer)
    assert_equal_enough(found.closed_book_log_probs, -closed_book)
    assert_equal_enough(torch.minimum(found.attention, found.coverage).sum(dim=1), repeated)
    assert_equal_enough(found.attention[0], first.attention)
    assert_equal_enough(found.p_gen[0], first.p_gen)
    assert_equal_enough(found.encoder_states, plain.states)
    assert_equal_enough(torch.cat([found.h, found.c]), torch.cat(plain.start[:2]))


def test_an_inspection_has_gradients_on_request(trained):
    model = TrainedModel.load(trained)
    assert not model.inspect("", "").pointer_log_probs.requires_grad
    model.network.requires_grad_()
    found = model.inspect("It rained in Ulm.", "Ulm")
    inputs = found.encoder_states, found.h
    gradients = torch.autograd.grad(found.pointer_log_probs.sum(), inputs, retain_graph=True)
    assert all(x.any() for x in gradients)
    found.closed_book_log_probs.sum().backward()
    assert model.network.encoder.lstm.weight_hh_l0.grad.any()


def test_one_text_is_one_article_and_a_second_decoder_has_to_fit(trained, tmp_path):
    assert TrainedModel.load(trained).encode("It rained.").lengths.tolist() == [3]
    state = load(trained)
    del state["model"]["summarizer.closed_book.vocabulary.bias"]
    torch.save(state, tmp_path / "other.pt")
    with pytest.raises(CbsumError, match=r"closed_book\.vocabulary\.bias does not fit"):
        TrainedModel.load(tmp_path / "other.pt")


def test_a_summarizer_changes_nothing_in_a_program_that_uses_fairseq(trained, tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    program(f"python {tmp_path}/host.py {trained}").succeeded()


def test_a_checkpoint_is_read_without_fairseq(trained):
    script = (
        f"import sys, fairseq_cbsum as c; c.TrainedModel.load('{trained}'); print(*sys.modules)"
    )
    assert "fairseq" not in program(f'python -c "{script}"').succeeded().out.split()


def test_a_search_past_the_limit_is_refused_and_a_large_batch_is_split(corpus, export, monkeypatch):
    from fairseq_cbsum.nn import search

    command = f"summarize --model {export} {corpus}/test.jsonl"
    assert (
        "lower --beam"
        in cbsum(f"{command} --beam 100 --max-len 10000 --no-repeat-ngram-size 10000").refusal()
    )
    expected, sizes, find = cbsum(command).out, [], search.beam_search
    monkeypatch.setattr(
        "fairseq_cbsum.checkpoints.model.beam_search",
        lambda *x: sizes.append(len(x[1][0].h)) or find(*x),
    )
    monkeypatch.setattr(search, "MAX_SEARCH_BYTES", 1_000_000)
    assert cbsum(command).out == expected
    assert 1 < max(sizes) < sum(sizes) == 12
    with pytest.raises(CbsumError, match="GB for one article"):
        Summarizer.from_pretrained(export).summarize("Rain.", beam=100)
