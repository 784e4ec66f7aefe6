"""The search, as the generator that fairseq's commands and its hub call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import Targets, search
from fairseq_cbsum.nn.search import Hypothesis
from fairseq_cbsum.plugin.generation_flags import generation_flags, search_settings
from fairseq_cbsum.symbols import EOS, PAD


class Generator:
    eos = EOS

    def __init__(self, args: Any, exact: bool = False) -> None:
        self._flags = generation_flags(args)
        self.settings = replace(search_settings(self._flags), exact=exact)

    @torch.no_grad()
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
        source, found = sample["net_input"]["src_tokens"], []
        size = search.largest_batch(models[0].decoder, self.settings, source.size(1))
        for start in range(0, len(source), size):
            rows = slice(start, start + size)
            given = sample["target"] if flags.score_reference else prefix_tokens
            found += self._search(models, source[rows], None if given is None else given[rows])
        return [[*map(self._describe, best)] for best in found]

    def _search(
        self, models: Sequence[Any], source: Tensor, given: Tensor | None
    ) -> list[list[Hypothesis]]:
        """``given`` is the references to score, or the prefixes."""
        decoders, settings = [model.decoder for model in models], self.settings
        encoded = [model.encoder(source) for model in models]
        if self._flags.score_reference and given is not None:
            scored = search.score(decoders, encoded, Targets.of(given), settings.length_penalty)
            return [[each] for each in scored]
        find = search.sample if self._flags.sampling else search.beam_search
        found = find(decoders, encoded, settings, given)
        if not self._flags.print_alignment:
            return found
        # The summaries are read again for their attention, so that the search need not carry it.
        words = pad_sequence([x.words for best in found for x in best], True, PAD)
        owners = torch.tensor([article for article, best in enumerate(found) for _ in best])
        targets = Targets.of(words.to(source.device), owners.to(source.device))
        read = iter(search.score(decoders, encoded, targets, 0))
        return [[x._replace(attention=next(read).attention) for x in best] for best in found]

    def _describe(self, hypothesis: Hypothesis) -> dict[str, Any]:
        alignment: list[Any] | None = None
        if (attention := hypothesis.attention) is not None and self._flags.print_alignment:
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
