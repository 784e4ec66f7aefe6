"""What a user can choose about a summary."""

from numbers import Integral
from typing import NamedTuple

from fairseq_cbsum.checkpoints.metadata import MAX_SENTENCES, MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS
from fairseq_cbsum.errors import CbsumError

RANGES = {
    "min_len": (0, MAX_SUMMARY_WORDS),
    "max_len": (1, MAX_SUMMARY_WORDS),
    "beam": (1, 1_000),
    "no_repeat_ngram_size": (0, 10_000),
    "max_source_positions": (1, 100_000),
    "batch_size": (1, 10_000),
    "splice_penalty": (0, MAX_SPLICE_PENALTY),
    "num_sentences": (1, MAX_SENTENCES),
    "max_words": (1, MAX_SUMMARY_WORDS),
    "copy_threshold": (0, 100),
}
SWITCHES = ("whole_sentences", "guided", "exact_search")
_OF_THE_SEARCH = (
    "min_len",
    "max_len",
    "beam",
    "no_repeat_ngram_size",
    "splice_penalty",
    "guided",
    "copy_threshold",
    "exact_search",
)


class Options(NamedTuple):
    """The keyword arguments of ``Summarizer.summarize``, and the flags of ``cbsum summarize``."""

    min_len: int | None = None
    max_len: int | None = None
    beam: int | None = None
    no_repeat_ngram_size: int | None = None
    max_source_positions: int | None = None
    batch_size: int = 32
    splice_penalty: int | None = None
    whole_sentences: bool | None = None
    num_sentences: int | None = None
    max_words: int | None = None
    guided: bool = False
    copy_threshold: int | None = None
    exact_search: bool = False

    def check(self) -> None:
        for name, value in self._asdict().items():
            if value is None and self._field_defaults[name] is None:
                continue
            if name in SWITCHES:
                if value not in (True, False):
                    raise CbsumError(f"{name} must be True or False, not {value!r}")
                continue
            least, most = RANGES[name]
            if not (isinstance(value, Integral) and least <= int(value) <= most):
                raise CbsumError(
                    f"{name} must be a whole number from {least} to {most}, not {value!r}"
                )
        if self.min_len is not None and self.max_len is not None and self.min_len > self.max_len:
            raise CbsumError(f"min_len {self.min_len} is more than max_len {self.max_len}")

    def of_the_search(self) -> list[str]:
        """The names of the given options that only the pointer decoder's search has."""
        return [x for x in _OF_THE_SEARCH if getattr(self, x) != self._field_defaults[x]]
