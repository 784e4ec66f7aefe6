"""Training a selector with fairseq."""

import re

import torch

from commands import cbsum, load, read_records, train
from fairseq_cbsum import Summarizer

ONLY = "--coverage --selector --selector-dim 16 --selector-only --selector-noise 0.2"


def test_alone_it_learns_the_facts_and_changes_no_other_weight(corpus, data, trained, tmp_path):
    flags = f"{ONLY} --finetune-from-model {trained} --max-update 120"
    train(data, tmp_path, flags).succeeded()
    before, after = load(trained)["model"], load(tmp_path / "checkpoint_last.pt")["model"]
    kept = [name for name in before if ".closed_book." not in name]
    assert all(torch.equal(before[name], after[name]) for name in kept)

    cbsum(f"export {tmp_path} {tmp_path}/export").succeeded()
    summarizer = Summarizer.from_pretrained(tmp_path / "export")
    for record in read_records(corpus / "test.jsonl"):
        (found,) = summarizer.summaries(record["article"], whole_sentences=True, num_sentences=99)
        best = max(zip(found.scores, found.sentences, strict=True))[1]
        facts = set(re.findall(r"(?<= )[A-Z]\w+|\d+", record["summary"]))
        assert facts & set(re.findall(r"\w+", best)), best


def test_it_is_trained_beside_both_decoders(data, tmp_path):
    result = train(data, tmp_path, "--selector --selector-dim 8 --max-update 20 --log-interval 10")
    first, last = result.succeeded().logged("train_inner")
    for name in ("selector_loss", "pointer_loss", "closed_book_loss"):
        assert last[name] < first[name]
