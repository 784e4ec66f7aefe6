"""The test sets and the systems that a plan consists of."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fairseq_cbsum.analysis.flags import Analysis
from fairseq_cbsum.experiment import summarize_flags
from fairseq_cbsum.metrics.settings import METRICS, Settings
from fairseq_cbsum.train.flags import Flags, flag_words, parse_flags
from fairseq_cbsum.train.user_code import UserCode

_READING_FLAGS = ("--hypothesis-", "--reference-", "--encoding", "--delimiter")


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
    settings: Settings  # what `score` stands for
    analyses: tuple[Analysis, ...]
    saliency: Flags
    memory: Flags

    @property
    def metric_code(self) -> UserCode:
        """The code that scoring would import."""
        return UserCode(functions=tuple(x for x in self.settings.metrics if x not in METRICS))

    def analysis_words(self, kind: Analysis) -> list[str]:
        """The flags of ``cbsum analyze kind``: its own, and those for reading among ``score``."""
        own = {"saliency": self.saliency, "memory": self.memory}.get(kind, {})
        words = [x for name, values in own.items() for v in values or [""] for x in (name, v) if x]
        reading = {k: x for k, x in self.score.items() if k.startswith(_READING_FLAGS)}
        return words + flag_words(reading)


@dataclass(frozen=True)
class System:
    """Trained with ``train`` flags, adapted, or existing ``models``, ``files`` or the ``lead``."""

    name: str
    baseline: str | None
    train: Flags = field(default_factory=dict)
    stage: str = ""
    start: str | None = None  # the system whose model with the same seed is fine-tuned
    fixed_encoder: str | None = None  # the system that gives its encoder
    seeds: tuple[int, ...] = ()
    update: int | None = None  # of the checkpoint, in place of the stage's result
    adapt: tuple[str, ...] = ()  # the file and the flags of `cbsum adapt`
    lead: int | None = None
    files: Mapping[str, tuple[str, ...]] | None = None  # by test set, one for each seed
    models: tuple[str, ...] = ()  # one for each seed
    decode: Flags = field(default_factory=dict)
    summarize: Flags | None = None  # its flags, if `cbsum summarize` decodes in place of fairseq
    code: UserCode = field(default_factory=UserCode)  # what all stages of its training import
    rl_code: UserCode = field(default_factory=UserCode)  # the same, with what RL imports besides
    scales_coverage: bool = False  # whether the recipe chooses a weight of coverage below 1

    @property
    def makes_model(self) -> bool:
        """Whether its jobs train or adapt its model."""
        return bool(self.train or self.adapt)

    @property
    def has_model(self) -> bool:
        """Whether its summaries have to be decoded."""
        return self.makes_model or bool(self.models)

    def has_record(self, test: TestSet | None) -> bool:
        """Whether the system gets a result on ``test``, or for None one of its training."""
        return (self.files is None or test.name in self.files) if test else bool(self.train)

    def decoding_code(self, test: TestSet) -> UserCode:
        """The code that its flags for decoding ``test`` name."""
        # A variable may hold a flag.
        flags = parse_flags(flag_words(self.decoding(test))) if self.has_model else {}
        return UserCode.of(flags)

    def decoding(self, test: TestSet) -> Flags:
        """The flags of the command that decodes ``test``."""
        flags = test.decode | self.decode
        if self.summarize is None:
            return flags
        return summarize_flags.with_decoding(self.summarize, flags)
