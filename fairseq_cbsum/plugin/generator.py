"""The search, as the generator that fairseq's commands and its hub call."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from fairseq import utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.hub_utils import GeneratorHubInterface
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.config import flag_name
from fairseq_cbsum.errors import CbsumError, check_bounds
from fairseq_cbsum.nn import Targets
from fairseq_cbsum.nn.search import (
    Hypothesis,
    SearchSettings,
    beam_search,
    largest_batch,
    sample_summaries,
    score,
)
from fairseq_cbsum.plugin.dataset import SummaryDataset, TextList
from fairseq_cbsum.symbols import EOS, PAD

# fairseq's decoding flags: each is honoured or refused.


_LENGTHS = ("min_len", "max_len_a", "max_len_b", "prefix_size")
_SAMPLING = ("sampling", "sampling_topk", "sampling_topp", "temperature")
_SEARCH = (*_LENGTHS, *_SAMPLING, "unkpen", "no_repeat_ngram_size")
_OUTPUT = ("beam", "nbest", "lenpen", "unnormalized", "score_reference", "print_alignment")
# These do not change what fairseq's own search finds either.
_NEUTRAL = ("_name", "sacrebleu", "no_seed_provided", "no_beamable_mm", "no_early_stop")
_LEAST = dict.fromkeys((*_LENGTHS, "no_repeat_ngram_size"), 0)
_LEAST |= {"beam": 1, "nbest": 1, "sampling_topk": 1}
_CURES = {"replace_unk": "; the pointer copies unknown words by itself"}
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(GenerationConfig)}


def generation_flags(args: Any) -> Any:
    """All flags, from a config, a namespace or a dictionary that may hold only some."""
    given = dict(args) if hasattr(args, "keys") else vars(args)
    if hasattr(args, "keys") and (unknown := sorted(given.keys() - _DEFAULTS.keys())):
        raise CbsumError(f"{unknown[0]} is not one of fairseq's decoding options")
    return GenerationConfig(**{name: given[name] for name in _DEFAULTS if name in given})


def search_settings(flags: Any) -> SearchSettings:
    changed = [name for name, default in _DEFAULTS.items() if getattr(flags, name) != default]
    for name in changed:
        if name not in _SEARCH + _OUTPUT + _NEUTRAL:
            raise CbsumError(
                f"{flag_name(name)} does not work with --task cbsum{_CURES.get(name, '')}"
            )
        if name in _SEARCH and flags.score_reference:
            raise CbsumError(f"{flag_name(name)} does nothing with --score-reference")
        if name.startswith("sampling_") and not flags.sampling:
            raise CbsumError(f"{flag_name(name)} needs --sampling")
    _check_ranges(flags, changed)
    return SearchSettings(
        beam=flags.beam,
        min_len=flags.min_len,
        max_len_a=flags.max_len_a,
        max_len_b=flags.max_len_b,
        length_penalty=0.0 if flags.unnormalized else flags.lenpen,
        unk_penalty=flags.unkpen,
        no_repeat_ngram_size=flags.no_repeat_ngram_size,
        temperature=flags.temperature,
        top_k=max(flags.sampling_topk, 0),
        top_p=max(flags.sampling_topp, 0.0),
    )


def _check_ranges(flags: Any, changed: list[str]) -> None:
    for name in filter(_LEAST.__contains__, changed):
        check_bounds(flag_name(name), getattr(flags, name), _LEAST[name])
    check_bounds("--lenpen", flags.lenpen, -50, 50)
    if flags.nbest > flags.beam:
        raise CbsumError(f"--nbest {flags.nbest} is more than --beam {flags.beam}")
    if not flags.max_len_a and flags.min_len > flags.max_len_b:
        raise CbsumError(f"--min-len {flags.min_len} is more than --max-len-b {flags.max_len_b}")
    if not 0 < flags.temperature < math.inf:
        raise CbsumError(f"--temperature must be above 0, but is {flags.temperature}")
    if "sampling_topp" in changed and not 0 < (share := flags.sampling_topp) <= 1:
        raise CbsumError(f"--sampling-topp must be above 0 and at most 1, but is {share}")
    if not flags.unkpen > -math.inf:
        raise CbsumError(f"--unkpen must be a number or inf, but is {flags.unkpen}")
    for first, second in (("sampling_topk", "sampling_topp"), ("lenpen", "unnormalized")):
        if first in changed and second in changed:
            raise CbsumError(f"give {flag_name(first)} or {flag_name(second)}, not both")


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
        size = largest_batch(models[0].decoder, self.settings, source.size(1))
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
            scored = score(decoders, encoded, Targets.of(given), settings.length_penalty)
            return [[each] for each in scored]
        find = sample_summaries if self._flags.sampling else beam_search
        found = find(decoders, encoded, settings, given)
        if not self._flags.print_alignment:
            return found
        # The summaries are read again for their attention, so that the search need not carry it.
        words = pad_sequence([x.words for best in found for x in best], True, PAD)
        owners = torch.tensor([article for article, best in enumerate(found) for _ in best])
        targets = Targets.of(words.to(source.device), owners.to(source.device))
        read = iter(score(decoders, encoded, targets, 0))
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


# fairseq's hub interface, with scores for given summaries.


class SummaryHub(GeneratorHubInterface):
    """What ``CbsumModel.from_pretrained`` returns. It takes raw text, and gives tokenised text.

    Args:
        cfg: The checkpoint's whole config.
        task: Its task.
        models: One model, or the members of an ensemble.
    """

    def __init__(self, cfg: Any, task: Any, models: Sequence[Any]) -> None:
        super().__init__(cfg, task, models)
        self.tokenizer = task.build_tokenizer(cfg.tokenizer)

    def score(
        self,
        sentences: str | Sequence[str],
        summaries: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Any:
        """Score a summary of each article.

        Args:
            sentences: An article, or a list of them.
            summaries: As many summaries. By default the model's own best ones are scored.
            **options: fairseq's decoding options, such as ``lenpen``.

        Returns:
            For each article a dictionary as fairseq makes them, with ``tokens``, their
            ``positional_scores`` in nats, the mean ``score``, and ``attention`` [S, T].
        """
        if isinstance(sentences, str):
            return self.score(
                [sentences], [summaries] if isinstance(summaries, str) else summaries, **options
            )[0]
        articles = [*map(self.encode, sentences)]
        if summaries is None:
            targets = [best["tokens"] for best, *_ in self.generate(articles, **options)]
        elif isinstance(summaries, str) or len(summaries) != len(articles):
            raise CbsumError(
                f"summaries must be a list with one for each of {len(articles)} articles"
            )
        else:
            targets = [*map(self.encode, summaries)]
        kept = {name: x for name, x in options.items() if name in ("lenpen", "unnormalized")}
        generator = self.task.build_generator(self.models, dict(kept, score_reference=True))
        pairs = SummaryDataset(TextList(articles), TextList(targets), self.task.max_lengths, False)
        size, scored = self.cfg.dataset.batch_size or 32, []
        for start in range(0, len(pairs), size):
            batch = pairs.collater([pairs[i] for i in range(start, min(start + size, len(pairs)))])
            batch = utils.apply_to_sample(lambda x: x.to(self.device), batch)
            scored += [best for best, *_ in generator.generate(self.models, batch)]
        return scored
