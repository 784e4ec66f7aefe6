"""The search, as the generator that fairseq's commands and its hub call."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import search
from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.decoding import Hypothesis
from fairseq_cbsum.nn.model import Articles
from fairseq_cbsum.plugin.generation_flags import generation_flags, search_settings
from fairseq_cbsum.symbols import EOS, PAD


class Generator:
    eos = EOS

    def __init__(self, args: Any) -> None:
        self._flags = generation_flags(args)
        self.settings = search_settings(self._flags)

    def generate(
        self,
        models: Sequence[Any],
        sample: Mapping[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        """Each article's hypotheses, best first, in fairseq's form."""
        flags = self._flags
        if constraints is not None:
            raise CbsumError("--constraints does not work with --task cbsum")
        if flags.score_reference and sample.get("target") is None:
            raise CbsumError("--score-reference needs fairseq-generate, and a split with summaries")
        if flags.prefix_size and prefix_tokens is None:
            raise CbsumError("--prefix-size needs fairseq-generate, and a split with summaries")
        ensemble = [model.summarizer for model in models]
        articles = search.encode(ensemble, sample["net_input"]["src_tokens"])
        if flags.score_reference:
            references = Summaries.of(sample["target"])
            scored = search.score(ensemble, articles, references, self.settings.length_penalty)
            return [[self._describe(*item)] for item in scored]
        find = search.sample if flags.sampling else search.beam_search
        found = find(ensemble, articles, self.settings, prefix_tokens)
        if not flags.print_alignment:
            return [[self._describe(hypothesis) for hypothesis in best] for best in found]
        attention = iter(_attention(ensemble, articles, found))
        return [[self._describe(each, next(attention)) for each in best] for best in found]

    def _describe(self, hypothesis: Hypothesis, attention: Tensor | None = None) -> dict[str, Any]:
        alignment: list[Any] | None = None
        if attention is not None and self._flags.print_alignment:
            words = attention[:-1]
            if self._flags.print_alignment == "soft":
                alignment = [[f"{weight:.6f}" for weight in row] for row in words.tolist()]
            else:
                alignment = [(source, i) for i, source in enumerate(words.argmax(1).tolist())]
        return {
            "tokens": hypothesis.words,
            "score": torch.tensor(hypothesis.score, dtype=torch.float64),
            "positional_scores": hypothesis.log_probs,
            "attention": None if attention is None else attention.t(),
            "alignment": alignment,
        }


def _attention(
    ensemble: search.Ensemble, articles: Sequence[Articles], found: list[list[Hypothesis]]
) -> list[Tensor]:
    """Read the summaries again for their attention, so that the search need not carry it."""
    device = articles[0].words.device
    words = [hypothesis.words for best in found for hypothesis in best]
    owners = torch.tensor([article for article, best in enumerate(found) for _ in best])
    padded = pad_sequence(words, batch_first=True, padding_value=PAD)
    summaries = Summaries.of(padded.to(device), owners.to(device))
    return [item.attention for item in search.score(ensemble, articles, summaries, 0.0)]
