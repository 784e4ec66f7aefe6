"""The systems and the test sets of a plan.

Each holds the options that its jobs pass to a function, and beside them the flags as they were
written, from which keys are made and which a record shows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_cbsum.analysis import Analysis, AnalysisOptions, add_analysis_flags
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.metric import is_own
from fairseq_cbsum.options import FlagParser, add_options, check_options, options_from
from fairseq_cbsum.summarize import Options
from fairseq_cbsum.train.recipes import (
    COVERAGE_WEIGHT,
    Flags,
    TrainingOptions,
    first_value,
    flag_words,
    parse_flags,
)
from fairseq_cbsum.train.user_code import UserCode

_READING_FLAGS = ("--hypothesis-", "--reference-", "--encoding", "--delimiter")
# The flags of fairseq-generate that `cbsum summarize` has too: for any summary, and for a search.
_OF_BOTH = ("--batch-size", "--user-dir")
_OF_A_SEARCH = (
    *("--beam", "--min-len", "--max-len-b"),
    *("--no-repeat-ngram-size", "--max-source-positions"),
)
# It never writes <unk>, and always joins subwords.
_HARMLESS = ("--unkpen", "--num-workers", "--max-tokens", "--cpu", "--post-process")


class AnalysisSetup(NamedTuple):
    """An analysis: its own ``flags``, all ``words`` for ``cbsum analyze``, and what they mean."""

    flags: Flags
    words: list[str]
    settings: Settings
    options: AnalysisOptions

    @classmethod
    def parse(cls, kind: Analysis, flags: Flags, score: Flags) -> "AnalysisSetup":
        """It reads files as the ``score`` flags say."""
        words = []
        for name, values in flags.items():
            words += [word for value in values for word in (name, value)] or [name]
        words += flag_words({k: x for k, x in score.items() if k.startswith(_READING_FLAGS)})
        parser = FlagParser()
        add_analysis_flags(parser, kind)
        args = parser.parse_args(words)
        if vars(args).get("user_dir"):
            raise CbsumError(f"{kind} cannot have --user-dir; each system has its own")
        return cls(flags, words, Settings.from_flags(args), options_from(AnalysisOptions, args))


class SummarizerSetup(NamedTuple):
    """What the flags of ``cbsum summarize`` mean."""

    options: Options
    device: str | None
    user_dir: str | None

    @classmethod
    def parse(cls, flags: Flags) -> "SummarizerSetup":
        """Only those ``flags`` are known that concern the summary, the device or the code."""
        parser = FlagParser()
        parser.allow_abbrev = False
        parser.add_argument("--device")
        parser.add_argument("--user-dir")
        add_options(parser, Options)
        args = parser.parse_args(flag_words(flags))
        options = options_from(Options, args)
        check_options(options)
        return cls(options, args.device, args.user_dir)

    @staticmethod
    def unused(decode: Flags) -> list[str]:
        """The ``decode`` flags that it lacks, if they could have changed a summary."""
        return [name for name in decode if name not in (*_OF_BOTH, *_OF_A_SEARCH, *_HARMLESS)]


@dataclass(frozen=True)
class TestSet:
    """A split of a data folder, and how it is decoded, scored and analysed."""

    name: str
    data: str
    split: str
    articles: str | None
    references: str | None
    decode: Flags
    score: Flags
    settings: Settings  # what `score` means
    analyses: Mapping[Analysis, AnalysisSetup]

    @property
    def metric_code(self) -> UserCode:
        """The code that scoring imports."""
        return UserCode(functions=tuple(filter(is_own, self.settings.metrics)))


@dataclass(frozen=True)
class System:
    """A model that is trained, adapted or there already, or else ``files`` or the ``lead``."""

    name: str
    baseline: str | None
    seeds: tuple[int, ...] = ()
    decode: Flags = field(default_factory=dict)
    summarize: Flags | None = None  # if `cbsum summarize` decodes in place of fairseq

    train: Flags = field(default_factory=dict)
    training: TrainingOptions | None = None  # what `train` means
    stage: str = ""
    update: int | None = None  # of the checkpoint, in place of the stage's result
    source: str | None = None  # the system whose model with the same seed it needs
    is_fine_tuned: bool = False  # whether it starts from that model, or only takes its encoder

    adapt: str = ""  # the file of pairs
    gamma: str = ""
    models: tuple[str, ...] = ()  # one for each seed
    files: Mapping[str, tuple[str, ...]] | None = None  # by test set, one for each seed
    lead: int | None = None

    @property
    def makes_model(self) -> bool:
        """Whether its jobs train or adapt its model."""
        return bool(self.training or self.adapt)

    @property
    def has_model(self) -> bool:
        """Whether its summaries have to be decoded."""
        return self.makes_model or bool(self.models)

    @property
    def code(self) -> UserCode:
        """What all stages of its training import."""
        return UserCode(UserCode.of(self.training.flags).folders) if self.training else UserCode()

    @property
    def rl_code(self) -> UserCode:
        """The same, with what RL imports besides."""
        groups = (self.training.flags, self.training.rl_flags) if self.training else ()
        return UserCode.joined([*map(UserCode.of, groups)])

    @property
    def scales_coverage(self) -> bool:
        """Whether the recipe chooses a weight of coverage below 1."""
        options = self.training
        if not options or options.is_fairseq_model or COVERAGE_WEIGHT in options.flags:
            return False
        gamma = first_value(options.flags, "--gamma")
        has_coverage = "coverage" in options.stages or self.is_fine_tuned or bool(options.start)
        return has_coverage and (gamma is None or parse_share("--gamma", gamma) > 0)

    def decoding(self, test: TestSet) -> Flags:
        """The flags of the command that decodes ``test``."""
        flags = test.decode | self.decode
        if self.summarize is None:
            return flags
        names = _OF_BOTH if "--whole-sentences" in self.summarize else _OF_BOTH + _OF_A_SEARCH
        shared = {k.replace("--max-len-b", "--max-len"): x for k, x in flags.items() if k in names}
        return shared | self.summarize

    def decoding_code(self, test: TestSet) -> UserCode:
        """The code that those flags name. A variable may hold a flag, so they are parsed again."""
        return UserCode.of(parse_flags(flag_words(self.decoding(test))) if self.has_model else {})
