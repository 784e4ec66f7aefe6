"""Training a selector with fairseq."""

import re

import torch

from commands import TINY, cbsum, load, read_records, train
from fairseq_cbsum import Summarizer

ONLY = "--coverage --selector --selector-dim 16 --selector-only --selector-noise 0.2"
OWN = """
import torch
from fairseq_cbsum import nn, plugin

class Last(nn.Selector):
    def forward(self, states, words, sentence):
        scores = super().forward(states, words, sentence)
        later = 9 * torch.arange(scores.sentences.size(1))
        return scores._replace(sentences=scores.sentences + later)

plugin.register_architecture("cbsum_last", base="cbsum_small", selector=Last)
"""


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


def test_an_architecture_can_name_a_selector_of_its_own(data, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/__init__.py").write_text(OWN)
    model = TINY.replace("cbsum_small", "cbsum_last")
    train(data, tmp_path, f"--user-dir {tmp_path}/own --max-update 1", model).succeeded()
    summarizer = Summarizer.from_pretrained(tmp_path, user_dir=tmp_path / "own")
    text = "The river rose on Monday. Crews cleared the homes. Buses ran as usual."
    assert summarizer.summarize(text, whole_sentences=True, num_sentences=1) == text[51:]
