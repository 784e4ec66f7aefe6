"""``--criterion self_distillation``: the pointer decoder learns to write what the selector favours.

This is sequence-level knowledge distillation (Kim and Rush, 2016) within one model, whose selector
goes on learning from the references. ``--selector-positions`` must be ``--max-source-positions``.
"""

from dataclasses import dataclass, field

import torch
from fairseq.criterions import register_criterion
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.config import EOS, PAD
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Losses, SelectorScores, Targets
from fairseq_cbsum.plugin import CbsumCrossEntropy, CrossEntropyFlags

from .teacher import Choice, best_sentences


@dataclass
class DistillationFlags(CrossEntropyFlags):
    lead_penalty: float = field(
        default=0.0, metadata={"help": "the ROUGE-1, from 0 to 1, that copying the lead costs"}
    )


@register_criterion("self_distillation", dataclass=DistillationFlags)
class SelfDistillation(CbsumCrossEntropy):
    def losses(
        self, summarizer: ClosedBookSummarizer, encoded: Encoded, targets: Targets
    ) -> Losses:
        labels = targets.selection
        if not (summarizer.selector and labels and torch.equal(labels.words, encoded.words)):
            raise ValueError("self_distillation needs a --selector that reads the decoder's words")
        with torch.no_grad():
            scores = summarizer.selector(encoded.states, labels.words, labels.sentence)
        choices = self.choices(labels.words, labels.sentence, scores)
        summaries = [
            pad(words[x.is_taken.nonzero()], (0, 1), value=EOS)[: self.task.max_lengths.target]
            for words, x in zip(labels.words, choices, strict=True)
        ]
        wanted = Targets.of(pad_sequence(summaries, True, PAD), selection=labels)
        total, size, parts = super().losses(summarizer, encoded, wanted)
        hint = hint_loss(summarizer.decoder.keys(encoded.states), choices) * size / len(choices)
        return Losses(total + 2 * hint, size, parts | {"hint_loss": hint})

    def choices(self, words: Tensor, sentence: Tensor, scores: SelectorScores) -> list[Choice]:
        columns = words, sentence, scores.sentences.sigmoid(), scores.words.sigmoid()
        found = []
        for ids, numbers, *chances in zip(*(x.cpu().numpy() for x in columns), strict=True):
            spelt = [self.task.target_dictionary[x] for x in ids[ids != PAD].tolist()]
            article = spelt, numbers[: len(spelt)], chances[0], chances[1]
            found.append(best_sentences(*article, self.cfg.lead_penalty))
        return found


def hint_loss(keys: Tensor, choices: list[Choice]) -> Tensor:
    """The decoder picks a sentence by its first word, so one feature of that word's key is taught
    how much the teacher favours the sentence."""
    losses = [
        binary_cross_entropy_with_logits(2 * own[x.starts], own.new_tensor(x.shares))
        for own, x in zip(keys[:, :, 0], choices, strict=True)
    ]
    return torch.stack(losses).sum()
