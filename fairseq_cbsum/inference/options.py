"""What a user can choose about the search."""

from numbers import Integral
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model.description import MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS

RANGES = {
    "min_len": (0, MAX_SUMMARY_WORDS),
    "max_len": (1, MAX_SUMMARY_WORDS),
    "beam": (1, 1_000),
    "no_repeat_ngram_size": (0, 10_000),
    "max_source_positions": (1, 100_000),
    "batch_size": (1, 10_000),
    "splice_penalty": (0, MAX_SPLICE_PENALTY),
}


class Options(NamedTuple):
    """The keyword arguments of ``Summarizer.summarize``, and the flags of ``cbsum summarize``."""

    min_len: int | None = None
    max_len: int | None = None
    beam: int = 4
    no_repeat_ngram_size: int | None = None
    max_source_positions: int | None = None
    batch_size: int = 32
    splice_penalty: int | None = None

    def check(self) -> None:
        for name, value in self._asdict().items():
            least, most = RANGES[name]
            is_default = value is None and self._field_defaults[name] is None
            if not is_default and not (isinstance(value, Integral) and least <= int(value) <= most):
                raise CbsumError(
                    f"{name} must be a whole number from {least} to {most}, not {value!r}"
                )
        if self.min_len is not None and self.max_len is not None and self.min_len > self.max_len:
            raise CbsumError(f"min_len {self.min_len} is more than max_len {self.max_len}")
