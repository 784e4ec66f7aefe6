"""fairseq's decoding flags: each is honoured or refused."""

import dataclasses
import math
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from fairseq_cbsum.config import flag_name
from fairseq_cbsum.errors import CbsumError, check_bounds
from fairseq_cbsum.nn.constraints import SearchSettings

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
