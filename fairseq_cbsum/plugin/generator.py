"""Decoding: our search as fairseq's generator and hub, and fairseq's search for its models."""

import argparse
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from fairseq import utils
from fairseq.dataclass.configs import GenerationConfig
from fairseq.hub_utils import GeneratorHubInterface
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.config import EOS, PAD
from fairseq_cbsum.errors import CbsumError, check_bounds
from fairseq_cbsum.nn import Targets, search
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.dataset import Sample, SummaryDataset, TextList

# Each of fairseq's decoding flags is either among these, or refused.
_LENGTHS = ("min_len", "max_len_a", "max_len_b", "prefix_size", "no_repeat_ngram_size")
_SEARCH = (*_LENGTHS, "sampling", "sampling_topk", "sampling_topp", "temperature", "unkpen")
_OUTPUT = ("beam", "nbest", "lenpen", "unnormalized", "score_reference", "print_alignment")
# These do not change what fairseq's own search finds either.
_NEUTRAL = ("_name", "sacrebleu", "no_seed_provided", "no_beamable_mm", "no_early_stop")
_DEFAULTS = {field.name: field.default for field in fields(GenerationConfig)}
# The least value of a flag that is given.
_LEAST = dict.fromkeys(_LENGTHS, 0) | {"beam": 1, "nbest": 1, "sampling_topk": 1}


class Generator:
    """Our search, with fairseq's decoding flags ``args``. Those that it cannot honour are refused.

    ``args`` is a config, a namespace or a dictionary, and need not hold every flag.
    """

    eos = EOS

    def __init__(self, args: Any, exact: bool = False) -> None:
        given = dict(args) if hasattr(args, "keys") else vars(args)
        unknown = sorted(given.keys() - _DEFAULTS.keys())
        if unknown and hasattr(args, "keys"):
            raise CbsumError(f"{unknown[0]} is not one of fairseq's decoding options")
        self._flags = flags = GenerationConfig(**{x: given[x] for x in _DEFAULTS if x in given})
        _check(flags)
        self.settings = search.SearchSettings(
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
            exact=exact,
        )

    @torch.no_grad()
    def generate(
        self,
        models: Sequence[Any],
        sample: Sample,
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
        given = sample["target"] if flags.score_reference else prefix_tokens
        for start in range(0, len(source), size):
            rows = slice(start, start + size)
            found += self._search(models, source[rows], None if given is None else given[rows])
        return [[*map(self._describe, best)] for best in found]

    def _search(
        self, models: Sequence[Any], source: Tensor, given: Tensor | None
    ) -> list[list[search.Hypothesis]]:
        """``given`` is the references to score, or the prefixes."""
        decoders, settings = [model.decoder for model in models], self.settings
        encoded = [model.encoder(source) for model in models]
        if self._flags.score_reference and given is not None:
            scored = search.score(decoders, encoded, Targets.of(given), settings.length_penalty)
            return [[each] for each in scored]
        find = search.sample_summaries if self._flags.sampling else search.beam_search
        found = find(decoders, encoded, settings, given)
        if not self._flags.print_alignment:
            return found
        # The summaries are read again for their attention, so that the search need not carry it.
        words = pad_sequence([x.words for best in found for x in best], True, PAD)
        owners = torch.tensor([article for article, best in enumerate(found) for _ in best])
        targets = Targets.of(words.to(source.device), owners.to(source.device))
        read = iter(search.score(decoders, encoded, targets, 0))
        return [[x._replace(attention=next(read).attention) for x in best] for best in found]

    def _describe(self, hypothesis: search.Hypothesis) -> dict[str, Any]:
        attention = hypothesis.attention
        alignment: list[Any] | None = None
        if attention is not None and self._flags.print_alignment == "soft":
            alignment = [[f"{weight:.6f}" for weight in row] for row in attention[:-1].tolist()]
        elif attention is not None and self._flags.print_alignment:
            alignment = [(source, i) for i, source in enumerate(attention[:-1].argmax(1).tolist())]
        return {
            "tokens": hypothesis.words,
            "score": torch.tensor(hypothesis.score, dtype=torch.float64),
            "positional_scores": hypothesis.log_probs,
            "attention": None if attention is None else attention.t(),
            "alignment": alignment,
        }


def _check(flags: Any) -> None:
    changed = [name for name, default in _DEFAULTS.items() if getattr(flags, name) != default]
    for name in changed:
        if name not in _SEARCH + _OUTPUT + _NEUTRAL:
            raise CbsumError(f"{flag_name(name)} does not work with --task cbsum")
        if name in _SEARCH and flags.score_reference:
            raise CbsumError(f"{flag_name(name)} does nothing with --score-reference")
        if name.startswith("sampling_") and not flags.sampling:
            raise CbsumError(f"{flag_name(name)} needs --sampling")
        if name in _LEAST:
            check_bounds(flag_name(name), getattr(flags, name), _LEAST[name])
    check_bounds("--lenpen", flags.lenpen, -50, 50)
    if flags.nbest > flags.beam:
        raise CbsumError(f"--nbest {flags.nbest} is more than --beam {flags.beam}")
    if not flags.max_len_a and flags.min_len > flags.max_len_b:
        raise CbsumError(f"--min-len {flags.min_len} is more than --max-len-b {flags.max_len_b}")
    if not 0 < flags.temperature < math.inf:
        raise CbsumError(f"--temperature must be above 0, but is {flags.temperature}")
    top_p = flags.sampling_topp
    if "sampling_topp" in changed and not 0 < top_p <= 1:
        raise CbsumError(f"--sampling-topp must be above 0 and at most 1, but is {top_p}")
    if not flags.unkpen > -math.inf:
        raise CbsumError(f"--unkpen must be a number or inf, but is {flags.unkpen}")
    for first, second in (("sampling_topk", "sampling_topp"), ("lenpen", "unnormalized")):
        if first in changed and second in changed:
            raise CbsumError(f"give {flag_name(first)} or {flag_name(second)}, not both")


def validation_search(options: str) -> dict[str, Any]:
    """The flags of ``--eval-rouge``: beam 4 and at most 120 words, unless ``options`` differ."""
    try:
        chosen = {"beam": 4, "max_len_b": 120, **json.loads(options)}
        Generator(chosen)
    except (ValueError, TypeError):
        raise CbsumError(
            f'--eval-rouge-args must be a JSON object such as {{"beam": 4}}, but is {options}'
        ) from None
    return chosen


@torch.no_grad()
def fairseq_beam_search(
    task: Any, model: Any, batch: Sample, flags: Mapping[str, Any], prefix: Tensor
) -> list[list[int]]:
    """Each article's best summary by a model of fairseq's. It starts with its row of ``prefix``.

    ``flags`` are those of ``fairseq-generate``. Their lengths do not count the prefix.
    """
    compat.install()
    room = model.max_decoder_positions() - 1
    lengths = {x: min(flags.get(x, 1) + prefix.size(1), room) for x in ("min_len", "max_len_b")}
    generator = task.build_generator([model], argparse.Namespace(**{**flags, **lengths}))
    found = generator.generate([model], batch, prefix_tokens=prefix if prefix.numel() else None)
    # The search leaves BART expecting beams, with which training would go wrong.
    if hasattr(model, "set_beam_size"):
        model.set_beam_size(1)
        vars(model.encoder).pop("reorder_encoder_out", None)
    return [best["tokens"].tolist() for best, *_ in found]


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
            listed = [summaries] if isinstance(summaries, str) else summaries
            return self.score([sentences], listed, **options)[0]
        articles = [*map(self.encode, sentences)]
        if summaries is None:
            targets = [best["tokens"] for best, *_ in self.generate(articles, **options)]
        elif isinstance(summaries, str) or len(summaries) != len(articles):
            raise CbsumError(f"summaries must be a list, one for each of {len(articles)} articles")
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
