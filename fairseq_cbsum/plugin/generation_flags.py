"""fairseq's decoding flags: each is honoured or refused."""

import dataclasses
import math
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from fairseq_cbsum.config import flag_name
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.constraints import SearchSettings

_LENGTHS = ("min_len", "max_len_a", "max_len_b", "prefix_size")
_SAMPLING = ("sampling", "sampling_topk", "sampling_topp", "temperature")
_SEARCH = (*_LENGTHS, *_SAMPLING, "unkpen", "no_repeat_ngram_size")
_OUTPUT = ("beam", "nbest", "lenpen", "unnormalized", "score_reference", "print_alignment")
# These do not change what fairseq's own search finds either.
_NEUTRAL = ("_name", "sacrebleu", "no_seed_provided", "no_beamable_mm", "no_early_stop")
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
    lowest = dict.fromkeys(("beam", "nbest", "sampling_topk"), 1)
    lowest |= dict.fromkeys((*_LENGTHS, "no_repeat_ngram_size"), 0)
    for name, least in lowest.items():
        if name in changed and not least <= (value := getattr(flags, name)) < math.inf:
            raise CbsumError(f"{flag_name(name)} must be at least {least}, but is {value}")
    problems = {
        f"--nbest {flags.nbest} is more than --beam {flags.beam}": flags.nbest > flags.beam,
        f"--min-len {flags.min_len} is more than --max-len-b {flags.max_len_b}": (
            not flags.max_len_a and flags.min_len > flags.max_len_b
        ),
        f"--temperature must be above 0, but is {flags.temperature}": (
            not 0 < flags.temperature < math.inf
        ),
        f"--sampling-topp must be above 0 and at most 1, but is {flags.sampling_topp}": (
            "sampling_topp" in changed and not 0 < flags.sampling_topp <= 1
        ),
        f"--lenpen must be from -50 to 50, but is {flags.lenpen}": not abs(flags.lenpen) <= 50,
        f"--unkpen must be a number or inf, but is {flags.unkpen}": not flags.unkpen > -math.inf,
        "give --sampling-topk or --sampling-topp, not both": (
            "sampling_topk" in changed and "sampling_topp" in changed
        ),
        "give --lenpen or --unnormalized, not both": "lenpen" in changed and flags.unnormalized,
    }
    for message, holds in problems.items():
        if holds:
            raise CbsumError(message)
