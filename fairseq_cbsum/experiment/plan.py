"""A plan's TOML file, parsed once into test sets and systems.

Each holds the options that its jobs pass to a function, and beside them the flags as they were
written, from which keys are made and which a record shows.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
from msgspec import Meta

from fairseq_cbsum import limits, summarize
from fairseq_cbsum.analysis import Analysis, AnalysisOptions, add_analysis_flags
from fairseq_cbsum.checkpoints.metadata import FILES, is_export
from fairseq_cbsum.errors import CbsumError, at_place, check_choice, check_limit, parse_share
from fairseq_cbsum.io.files import read_text
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.metric import is_own
from fairseq_cbsum.options import FlagParser, add_options, check_options, options_from
from fairseq_cbsum.train import Flags, TrainingOptions, fairseq_flags
from fairseq_cbsum.train.user_code import UserCode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Version 2 only adds keys.
FORMAT_VERSION = 2
# The flags whose files decide a result by their content.
FILE_FLAGS = ("--finetune-from-model", "--embed-path", "--squad", "--questions", "--urls")
# Such a name can be part of a file's.
PLAIN_NAME = re.compile(r"\w[\w +.-]{0,63}(?<! )")

_PLAN_KEYS = "format_version title data seeds train decode score variables tests systems"
_TEST_KEYS = "data split articles references decode score analyses saliency memory"
# The key that makes a system of each kind, and the keys that go with it.
_SYSTEM_KEYS = {
    "lead": "baseline",
    "files": "baseline seeds",
    "adapt": "baseline seeds gamma summarize",
    "model": "baseline seeds decode summarize",
    "train": "baseline seeds decode stage update start fixed_encoder",
}
_Text = Annotated[str, Meta(pattern="^[^\0]*$", max_length=limits.MAX_PLAN_VALUE)]
_Count = Annotated[int, Meta(ge=1)]
_FEW = Meta(max_length=limits.MAX_PLAN_ITEMS)
# The value of any other key is a text.
_SHAPES = {
    "format_version": _Count,
    "variables": dict[str, _Text],
    "tests": Annotated[dict[str, Any], _FEW],
    "systems": Annotated[dict[str, Any], _FEW],
    "seeds": Annotated[tuple[int, ...], _FEW],
    "analyses": tuple[str, ...],
    "lead": _Count,
    "update": _Count,
    "model": _Text | Annotated[tuple[_Text, ...], _FEW],
    "files": dict[str, _Text | Annotated[tuple[_Text, ...], _FEW]],
}
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")

_SET_BY_THE_EXPERIMENT = {
    "train": ("--seed", "--save-dir", "--dry-run", "--fixed-encoder"),
    "decode": ("--path", "--gen-subset", "--results-path", "--quiet", "--task"),
}
# With these flags fairseq writes into a file that may be anyone's.
_WRITING_FLAGS = ("--log-file", "--aim-repo", "--distributed-init-method", "--plasma-path")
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


@dataclass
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
        return UserCode(functions=tuple(filter(is_own, self.settings.metrics)))


@dataclass
class System:
    """A row of the tables. Its fields are the keys that ``docs/experiments.md`` describes."""

    name: str
    baseline: str | None = None
    seeds: tuple[int, ...] = ()
    decode: Flags = field(default_factory=Flags)
    summarize: Flags | None = None  # if `cbsum summarize` decodes in place of fairseq
    train: Flags = field(default_factory=Flags)
    training: TrainingOptions | None = None  # what `train` means
    stage: str = ""
    update: int | None = None
    start: str = ""
    fixed_encoder: str = ""
    adapt: str = ""
    gamma: str = ""
    model: tuple[str, ...] = ()  # one for each seed
    files: Mapping[str, tuple[str, ...]] | None = None  # by test set, one for each seed
    lead: int | None = None

    @property
    def makes_model(self) -> bool:
        return bool(self.training or self.adapt)

    @property
    def has_model(self) -> bool:
        return self.makes_model or bool(self.model)

    @property
    def code(self) -> UserCode:
        """What all stages of its training import."""
        return UserCode.of(self.training.flags.without("--rl-")) if self.training else UserCode()

    @property
    def rl_code(self) -> UserCode:
        """The same, with what RL imports besides."""
        groups = (self.training.flags, self.training.rl_flags) if self.training else ()
        return UserCode.joined([UserCode.of(flags) for flags in groups])

    @property
    def user_dir(self) -> str | None:
        """The code that its model needs in order to load."""
        if self.training:
            return (self.training.rl_flags | self.training.flags).value("--user-dir")
        return (self.decode | (self.summarize or {})).value("--user-dir")

    def decoding(self, test: TestSet) -> Flags:
        """The flags of the command that decodes ``test``."""
        flags = test.decode | self.decode
        if self.summarize is None:
            return flags
        names = _OF_BOTH if "--whole-sentences" in self.summarize else _OF_BOTH + _OF_A_SEARCH
        shared = {x.replace("--max-len-b", "--max-len"): flags[x] for x in flags if x in names}
        return Flags(shared) | self.summarize

    def decoding_code(self, test: TestSet) -> UserCode:
        # A variable may hold a flag, so the words are parsed again.
        words = self.decoding(test).words() if self.has_model else []
        return UserCode.of(Flags.parse(words))


class Plan:
    """The file at ``path``, with other ``variables``, ``seeds`` and further ``train_args``."""

    def __init__(
        self,
        path: str,
        variables: Mapping[str, str],
        seeds: Sequence[int] = (),
        train_args: str = "",
    ) -> None:
        self.path, self.name = path, Path(path).stem
        self.tests: dict[str, TestSet] = {}
        self.systems: dict[str, System] = {}
        with at_place("--train-args"):
            self._given_train = _checked_flags("train", Flags.parse(train_args))
        self._given_seeds = _checked_seeds("--seeds", seeds)
        values = _read_toml(path)
        with at_place(path):
            self._read(values, variables)

    def _read(self, values: dict[str, Any], variables: Mapping[str, str]) -> None:
        # The version comes first, since a later one may have other keys.
        version = _convert("format_version", values.get("format_version", FORMAT_VERSION))
        if version > FORMAT_VERSION:
            raise CbsumError(f"format_version is {version}, which needs a newer fairseq-cbsum")
        # One variable cannot use another.
        self._variables: dict[str, str] = {}
        own = _convert("variables", values.get("variables", {}))
        for name in sorted(variables.keys() - own.keys()):
            known = ", ".join(own) or "none"
            raise CbsumError(f"--set {name}: the plan has no such variable (it has: {known})")
        own = {name: self._text(f"variables.{name}", text) for name, text in own.items()}
        self._variables = {**own, **variables}

        self._top = top = self._table(values, _PLAN_KEYS)
        if "data" not in top:
            raise CbsumError("data is missing; name a folder of `cbsum preprocess`")
        if not top.get("systems"):
            raise CbsumError("systems is missing; add a table such as [systems.pg]")
        self.title: str = top.get("title", self.name)
        self.data: str = top["data"]
        for name, table in top.get("tests", {}).items():
            with at_place(f"tests.{name[:200]}"):
                self.tests[name] = self._test(name, table)
        for name, table in top["systems"].items():
            with at_place(f"systems.{name[:200]}"):
                self.systems[name] = self._system(name, table)
        runs = sum(len(system.seeds) or 1 for system in self.systems.values())
        count = runs * (len(self.tests) + 1)
        check_limit(f"{runs:,} runs", count, limits.MAX_PLAN_RECORDS, "records", "divide the plan")

    def _test(self, name: str, values: object) -> TestSet:
        if not PLAIN_NAME.fullmatch(name):
            raise CbsumError("a name has up to 64 letters, digits, spaces, +, - and .")
        table = self._table(values, _TEST_KEYS)
        kinds, split = table.get("analyses", ()), table.get("split", "test")
        for kind in kinds:
            check_choice("analyses", kind, get_args(Analysis))
        if ("saliency" in kinds) != bool(table.get("saliency")):
            raise CbsumError('saliency needs both its name in analyses, and flags: "--squad FILE"')
        if table.get("memory") and "memory" not in kinds:
            raise CbsumError('memory needs "memory" among the analyses')
        if split.startswith("-") or "/" in split:
            raise CbsumError(f"split must be the name of a split, but is {split}")
        score = self._top.get("score", Flags()) | table.get("score", {})
        settings = Settings.from_flags(score.words())
        if settings.ignore_empty_summary:
            raise CbsumError(
                "score cannot have --ignore-empty-summary, since the systems would be scored on "
                "different examples; give their summaries to `cbsum compare` for that"
            )
        ordered = [kind for kind in get_args(Analysis) if kind in kinds]
        return TestSet(
            name=name,
            data=table.get("data", self.data),
            split=split,
            articles=table.get("articles"),
            references=table.get("references"),
            decode=self._top.get("decode", Flags()) | table.get("decode", {}),
            score=score,
            settings=settings,
            analyses={x: _parse_analysis(x, table.get(x, Flags()), score) for x in ordered},
        )

    def _system(self, name: str, values: object) -> System:
        if not name.strip() or len(name) > 200:
            raise CbsumError("a name is not blank, and has up to 200 characters")
        kind = next((x for x in _SYSTEM_KEYS if isinstance(values, dict) and x in values), "train")
        table = self._table(values, f"{kind} {_SYSTEM_KEYS[kind]}")
        if kind != "train" and not table.get(kind):
            raise CbsumError(f"{kind} names no file")
        system = System(name, **table)
        system.baseline = system.baseline or next(iter(self.systems), None)
        if kind in ("train", "adapt"):
            system.seeds = self._given_seeds or system.seeds or self._top.get("seeds") or (1,)
        if kind == "train":
            self._complete_training(system)
        if system.files:
            for test in system.files:
                check_choice("a key of files", test, self.tests)
            counts = {len(paths) for paths in system.files.values()}
            if len(counts) > 1:
                raise CbsumError("files must have as many paths for each test set")
            system.seeds = _seeds_of_paths(system.seeds, counts.pop())
        if system.model:
            system.seeds = _seeds_of_paths(system.seeds, len(system.model))
        parse_share("gamma", system.gamma or "0")
        if system.summarize is not None or system.adapt or any(map(is_export, system.model)):
            system.summarize = system.summarize or Flags()
            with at_place("summarize"):
                parse_summarize(system.summarize)
            for flag in unused_by_summarize(system.decode):
                raise CbsumError(
                    f"decode has {flag}, but `cbsum summarize` decodes this model; "
                    "give that command's flags as `summarize`"
                )
        return system

    def _complete_training(self, system: System) -> None:
        system.train = self._top.get("train", Flags()) | system.train | self._given_train
        words = [self.data, *system.train.words(), "--save-dir", ""]
        options = TrainingOptions.from_arguments(*_parser(TrainingOptions).parse_known_args(words))
        _refuse_writing(options.flags | options.rl_flags)
        parse_share("--gamma", options.flags.value("--gamma") or "0")
        system.training, system.stage = options, system.stage or options.stages[-1]
        check_choice("stage", system.stage, options.stages)
        if system.start and system.fixed_encoder:
            raise CbsumError("start does not go with fixed_encoder")
        if system.start and (options.is_fairseq_model or options.start):
            raise CbsumError("start is for a pointer-generator without --finetune-from-model")
        source = self.systems.get(system.start or system.fixed_encoder)
        for seed in system.seeds:
            if source and not (source.training and seed in source.seeds):
                raise CbsumError(f"{source.name} is not trained with seed {seed}")

    def _table(self, values: object, keys: str) -> dict[str, Any]:
        """The parsed ``values`` of a table with some of the ``keys``, without the empty texts."""
        if not isinstance(values, dict):
            raise CbsumError(f"must be a table, but is {str(values)[:40]}")
        for key in sorted(values.keys() - set(keys.split())):
            raise CbsumError(f"{key[:64]} has no meaning here; known: {keys.replace(' ', ', ')}")
        table = {key: self._value(key, _convert(key, value)) for key, value in values.items()}
        return {key: value for key, value in table.items() if value != ""}

    def _value(self, key: str, value: Any) -> Any:
        """What the ``value`` of ``key`` means, once its variables are filled in."""
        match key:
            case "title" | "split" | "stage" | "gamma":
                return self._text(key, value)
            case "data" | "articles" | "references" | "adapt":
                return self._path(key, value)
            case "train" | "decode" | "score" | "saliency" | "memory" | "summarize":
                return self._flags(key, value)
            case "baseline" | "start" | "fixed_encoder":
                # A name may hold a dollar sign.
                name = value if value in self.systems else self._text(key, value)
                if name and name not in self.systems:
                    raise CbsumError(f"{key} must name a system above this one, but is {name}")
                return name
            case "model":
                paths = self._paths(key, value)
                return tuple(str(Path(x).parent) if Path(x).name in FILES else x for x in paths)
            case "files":
                files = {test: self._paths(f"files.{test}", x) for test, x in value.items()}
                return {test: paths for test, paths in files.items() if paths}
            case "seeds":
                return _checked_seeds(key, value)
        return value

    def _text(self, key: str, value: str) -> str:
        def fill(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name and name not in self._variables:
                raise CbsumError(f"{key} uses ${name}, which is not among the [variables]")
            return self._variables[name] if name else "$"

        text = _VARIABLE.sub(fill, value)
        check_limit(f"{key}, once it is filled in", len(text), limits.MAX_PLAN_VALUE, "characters")
        if "${" in text and key != "title":
            raise CbsumError(f"{key} has ${{...}}, for which fairseq would put in another value")
        return text

    def _path(self, key: str, value: str) -> str:
        path = os.path.expanduser(self._text(key, value))
        if path:
            _check_path(key, path)
        return path

    def _paths(self, key: str, value: str | tuple[str, ...]) -> tuple[str, ...]:
        given = [value] if isinstance(value, str) else value
        paths = tuple(filter(None, (self._path(key, path) for path in given)))
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise CbsumError(f"{key} names a file twice, which would count as two seeds")
        return paths

    def _flags(self, key: str, value: str) -> Flags:
        """They are split first, so that a variable's value stays one word."""
        self._text(key, value)  # The limit is on the whole text.
        with at_place(key):
            flags = Flags.parse(value, repeatable=["--questions"])
        filled = {name: [self._text(key, word) for word in flags[name]] for name in flags}
        return _checked_flags(key, Flags(filled))


def parse_summarize(flags: Flags) -> tuple[summarize.Options, str | None, str | None]:
    """The options, the device and the ``--user-dir`` among ``flags`` of ``cbsum summarize``."""
    parser = _parser(summarize.Options)
    parser.add_argument("--device")
    parser.add_argument("--user-dir")
    args = parser.parse_args(flags.words())
    options = options_from(summarize.Options, args)
    check_options(options)
    return options, args.device, args.user_dir


def unused_by_summarize(decode: Flags) -> list[str]:
    """The ``decode`` flags that ``cbsum summarize`` lacks, if they could change a summary."""
    return [name for name in decode if name not in (*_OF_BOTH, *_OF_A_SEARCH, *_HARMLESS)]


def _parser(options: type) -> FlagParser:
    parser = FlagParser()
    # A flag of fairseq may be the start of one of ours.
    parser.allow_abbrev = False
    add_options(parser, options)
    return parser


def _parse_analysis(kind: Analysis, flags: Flags, score: Flags) -> AnalysisSetup:
    """It reads files as the ``score`` flags say."""
    words = []
    for name, values in flags.items():
        words += [word for value in values for word in (name, value)] or [name]
    words += score.only(*_READING_FLAGS).words()
    parser = FlagParser()
    add_analysis_flags(parser, kind)
    args = parser.parse_args(words)
    options = options_from(AnalysisOptions, args)
    if options.user_dir:
        raise CbsumError(f"{kind} cannot have --user-dir; each system has its own")
    return AnalysisSetup(flags, words, Settings.from_flags(args), options)


def _read_toml(path: str) -> dict[str, Any]:
    try:
        text = read_text(path, limits.MAX_PLAN_CHARACTERS)
    except CbsumError as error:
        # TOML is UTF-8, so the command has no --encoding to offer.
        raise CbsumError(str(error).partition(", or name its encoding")[0]) from None
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        check_limit(f"{path}, line {number}", line.count("."), limits.MAX_PLAN_DOTS_A_LINE, "dots")
    check_limit(path, text.count("."), limits.MAX_PLAN_DOTS, "dots")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Spelled out, the line shows a no-break space or a curly quote.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + ascii(lines[int(place[1]) - 1][:80]) if place else ""
        raise CbsumError(f"{path}: not valid TOML: {error}{line}") from None


def _convert(key: str, value: object) -> Any:
    try:
        return msgspec.convert(value, _SHAPES.get(key, _Text))
    except msgspec.ValidationError as error:
        raise CbsumError(f"{key} cannot be {str(value)[:40]}: {error}") from None


def _checked_flags(key: str, flags: Flags) -> Flags:
    # A variable may hold a flag, so the words are parsed again.
    for name, values in Flags.parse(flags.words(), repeatable=FILE_FLAGS).items():
        if name in _SET_BY_THE_EXPERIMENT.get(key, ()):
            raise CbsumError(f"{key} cannot have {name}, which the experiment decides")
        if name in FILE_FLAGS:
            for path in values:
                _check_path(key, path)
    if key == "decode":
        with at_place(key):
            _refuse_writing(fairseq_flags(flags.words()))
    return flags


def _refuse_writing(flags: Flags) -> None:
    for flag in flags.keys() & _WRITING_FLAGS:
        raise CbsumError(f"a plan cannot have {flag}, since its jobs write only files of their own")


def _check_path(key: str, path: str) -> None:
    if path.startswith("-"):
        raise CbsumError(f"{key} names {path}, which looks like a flag; write ./{path}")
    if not (os.path.isfile(path) or os.path.isdir(path)):
        problem = "is no file or folder" if os.path.exists(path) else "does not exist"
        raise CbsumError(f"{key} names {path}, which {problem}")


def _checked_seeds(key: str, seeds: Sequence[int]) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**31 for seed in seeds):
        raise CbsumError(f"{key} must be different whole numbers from 0, but is {list(seeds)}")
    return tuple(seeds)


def _seeds_of_paths(seeds: tuple[int, ...], count: int) -> tuple[int, ...]:
    """Those of so many existing runs: the given ``seeds``, or else the numbers of several."""
    if seeds and len(seeds) != count:
        raise CbsumError(f"seeds has {len(seeds)} seeds for {count} paths")
    return seeds or tuple(range(1, count + 1) if count > 1 else ())
