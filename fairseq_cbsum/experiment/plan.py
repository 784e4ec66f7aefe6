"""A plan's TOML file, parsed once into test sets and systems that hold the commands' options."""

import difflib
import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from fairseq_cbsum.analysis import Analysis
from fairseq_cbsum.checkpoints.metadata import FILES, is_export
from fairseq_cbsum.errors import CbsumError, at_place, check_choice, check_limit, parse_share
from fairseq_cbsum.experiment.systems import AnalysisSetup, SummarizerSetup, System, TestSet
from fairseq_cbsum.io.files import ReadOptions, read_text
from fairseq_cbsum.limits import (
    MAX_PLAN_CHARACTERS,
    MAX_PLAN_DOTS,
    MAX_PLAN_DOTS_A_LINE,
    MAX_PLAN_ITEMS,
    MAX_PLAN_RECORDS,
    MAX_PLAN_VALUE,
)
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.options import FlagParser, add_options
from fairseq_cbsum.train.recipes import (
    Flags,
    TrainingOptions,
    fairseq_flags,
    first_value,
    flag_words,
    parse_flags,
)

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Version 2 adds existing and adapted models, several files for a system, a system's flags for
# decoding, its start and its update.
FORMAT_VERSION = 2
# The flags whose files decide a result by their content.
FILE_FLAGS = ("--finetune-from-model", "--embed-path", "--squad", "--questions", "--urls")
# Such a name can be part of a file's.
PLAIN_NAME = re.compile(r"\w[\w +.-]{0,63}(?<! )")

_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
_SET_BY_THE_EXPERIMENT = {
    "train": ("--seed", "--save-dir", "--dry-run", "--fixed-encoder"),
    "decode": ("--path", "--gen-subset", "--results-path", "--quiet", "--task"),
}
# With these flags fairseq writes into a file that may be anyone's.
_WRITING_FLAGS = ("--log-file", "--aim-repo", "--distributed-init-method", "--plasma-path")
# The key that makes a system of each kind, and the keys that go with it.
_KINDS = {
    "lead": (),
    "files": ("seeds",),
    "adapt": ("gamma", "summarize", "seeds"),
    "model": ("decode", "summarize", "seeds"),
    "train": ("decode", "seeds", "stage", "update", "start", "fixed_encoder"),
}

_Text = Annotated[str, Meta(pattern="^[^\0]*$", max_length=MAX_PLAN_VALUE)]
_Seeds = Annotated[tuple[int, ...], Meta(max_length=MAX_PLAN_ITEMS)]
_Paths = _Text | Annotated[tuple[_Text, ...], Meta(min_length=1, max_length=MAX_PLAN_ITEMS)]
_Tables = Annotated[dict[str, Any], Meta(max_length=MAX_PLAN_ITEMS)]
_Table = TypeVar("_Table", bound=Struct)


class _PlanTable(Struct):
    format_version: Annotated[int, Meta(ge=1)] = FORMAT_VERSION
    title: _Text = ""
    data: _Text = ""
    seeds: _Seeds = ()
    train: _Text = ""
    decode: _Text = ""
    score: _Text = ""
    variables: dict[str, _Text] = {}
    tests: _Tables = {}
    systems: _Tables = {}


class _TestTable(Struct):
    data: _Text = ""
    split: _Text = ""
    articles: _Text = ""
    references: _Text = ""
    decode: _Text = ""
    score: _Text = ""
    analyses: tuple[str, ...] = ()
    saliency: _Text = ""
    memory: _Text = ""


class _SystemTable(Struct):
    baseline: _Text = ""
    seeds: _Seeds = ()
    lead: Annotated[int, Meta(ge=1)] | None = None
    files: dict[str, _Paths] = {}
    adapt: _Text = ""
    gamma: _Text = ""
    model: _Paths = ""
    summarize: _Text | None = None
    decode: _Text = ""
    train: _Text = ""
    stage: _Text = ""
    update: Annotated[int, Meta(ge=1)] | None = None
    start: _Text = ""
    fixed_encoder: _Text = ""


class Plan:
    """A plan with its variables filled in, and each test set's and system's options complete.

    Args:
        path: The TOML file.
        variables: Values in place of some of the plan's variables.
        seeds: Seeds in place of all of the plan's.
        train_args: Flags of ``cbsum train`` that come after the plan's.

    Raises:
        CbsumError: Names the file, the key and what is wrong with it.
    """

    def __init__(
        self,
        path: str,
        variables: Mapping[str, str],
        seeds: Sequence[int] = (),
        train_args: str = "",
    ) -> None:
        self.path, self.name = path, Path(path).stem
        with at_place("--train-args"):
            self._given_train = parse_flags(train_args)
        _check_flags(self._given_train, "train", "--train-args")
        self._given_seeds = _seeds(seeds, "--seeds")
        values = _read_toml(path)
        with at_place(path):
            self._read(values, variables)

    def _read(self, values: dict[str, Any], variables: Mapping[str, str]) -> None:
        # The version comes first, since a later one may have other keys.
        version = values.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise CbsumError(f"format_version is {version}, which needs a newer fairseq-cbsum")
        top = _convert(values, _PlanTable, "", _PlanTable.__struct_fields__)
        for name in sorted(variables.keys() - top.variables.keys()):
            known = ", ".join(top.variables) or "none"
            raise CbsumError(f"--set {name}: the plan has no such variable (it has: {known})")
        # One variable cannot use another.
        self._variables: dict[str, str] = {}
        own = {name: self._text(x, f"variables.{name}") for name, x in top.variables.items()}
        self._variables = {**own, **variables}

        self.title = self._text(top.title, "title") or self.name
        self.data = self._path(top.data, "data")
        if not self.data:
            raise CbsumError("data is missing; name a folder of `cbsum preprocess`")
        if not top.systems:
            raise CbsumError("systems is missing; add a table such as [systems.pg]")
        self._seeds = _seeds(top.seeds, "seeds") or (1,)
        self._shared = {kind: self._flags(top, kind, "") for kind in ("train", "decode", "score")}
        self.tests = {name: self._test(name, table) for name, table in top.tests.items()}
        self.systems: dict[str, System] = {}
        for name, table in top.systems.items():
            self.systems[name] = self._system(name, table)
        runs = sum(len(system.seeds) or 1 for system in self.systems.values())
        records = runs * (len(self.tests) + 1)
        check_limit(f"{runs:,} runs", records, MAX_PLAN_RECORDS, "records", "divide the plan")

    def _test(self, name: str, values: object) -> TestSet:
        if not PLAIN_NAME.fullmatch(name):
            rule = "the name of a test set has up to 64 letters, digits, spaces, +, - and ."
            raise CbsumError(f"tests.{name[:70]!r} cannot be used: {rule}")
        place = f"tests.{name}."
        table = _convert(values, _TestTable, place, _TestTable.__struct_fields__)
        for analysis in table.analyses:
            check_choice(f"{place}analyses", analysis, get_args(Analysis))
        if ("saliency" in table.analyses) != bool(table.saliency.strip()):
            rule = 'needs both "saliency" among the analyses, and flags such as "--squad FILE"'
            raise CbsumError(f"{place}saliency {rule}")
        if table.memory and "memory" not in table.analyses:
            raise CbsumError(f'{place}memory needs "memory" among the analyses')
        split = self._text(table.split, f"{place}split") or "test"
        if split.startswith("-") or "/" in split:
            raise CbsumError(f"{place}split must be the name of a split, but is {split}")
        score = self._shared["score"] | self._flags(table, "score", place)
        own = {kind: self._flags(table, kind, place) for kind in ("saliency", "memory")}
        with at_place(f"tests.{name}"):
            settings = Settings.from_flags(flag_words(score))
            kinds = [kind for kind in get_args(Analysis) if kind in table.analyses]
            analyses = {kind: AnalysisSetup.parse(kind, own.get(kind, {}), score) for kind in kinds}
        if settings.ignore_empty_summary:
            raise CbsumError(
                f"{place}score cannot have --ignore-empty-summary, since the systems would be "
                "scored on different examples; give their summaries to `cbsum compare` for that"
            )
        return TestSet(
            name=name,
            data=self._path(table.data, f"{place}data") or self.data,
            split=split,
            articles=self._path(table.articles, f"{place}articles") or None,
            references=self._path(table.references, f"{place}references") or None,
            decode=self._shared["decode"] | self._flags(table, "decode", place),
            score=score,
            settings=settings,
            analyses=analyses,
        )

    def _system(self, name: str, values: object) -> System:
        if not name.strip() or len(name) > 200:
            rule = "a name is not blank, and has up to 200 characters"
            raise CbsumError(f"systems.{name[:70]!r} cannot be used: {rule}")
        place = f"systems.{name}."
        kind = next((x for x in _KINDS if isinstance(values, dict) and x in values), "train")
        table = _convert(values, _SystemTable, place, (kind, "baseline", *_KINDS[kind]))
        baseline = self._earlier(table.baseline, f"{place}baseline") or next(
            iter(self.systems), None
        )
        seeds = _seeds(table.seeds, f"{place}seeds")
        if kind in ("train", "adapt"):
            seeds = self._given_seeds or seeds or self._seeds
        system = System(name, baseline, seeds, self._flags(table, "decode", place), lead=table.lead)
        if kind == "train":
            return self._trained(system, table, place)
        if kind == "files":
            return self._given(system, table, place)
        if kind == "adapt":
            return self._adapted(system, table, place)
        return self._existing(system, table, place) if kind == "model" else system

    def _trained(self, system: System, table: _SystemTable, place: str) -> System:
        flags = self._shared["train"] | self._flags(table, "train", place) | self._given_train
        parser = FlagParser()
        # A flag of fairseq may be the start of one of ours.
        parser.allow_abbrev = False
        add_options(parser, TrainingOptions)
        with at_place(place.rstrip(".")):
            words = [self.data, *flag_words(flags), "--save-dir", ""]
            options = TrainingOptions.from_arguments(*parser.parse_known_args(words))
            _refuse_writing(options.flags | options.rl_flags)
            parse_share("--gamma", first_value(options.flags, "--gamma") or "0")
        stage = self._text(table.stage, f"{place}stage") or options.stages[-1]
        check_choice(f"{place}stage", stage, options.stages)
        if table.start and table.fixed_encoder:
            raise CbsumError(f"{place}start does not go with fixed_encoder")
        if table.start and (options.is_fairseq_model or options.start):
            rule = "is for a pointer-generator without --finetune-from-model"
            raise CbsumError(f"{place}start {rule}")
        key = place + ("start" if table.start else "fixed_encoder")
        source = self._earlier(table.start or table.fixed_encoder, key)
        if source:
            trained = self.systems[source].seeds if self.systems[source].training else ()
            for seed in sorted(set(system.seeds) - set(trained)):
                raise CbsumError(f"{key} {source} is not trained with seed {seed}")
        return replace(
            system,
            train=flags,
            training=options,
            stage=stage,
            update=table.update,
            source=source,
            is_fine_tuned=bool(source and table.start),
        )

    def _given(self, system: System, table: _SystemTable, place: str) -> System:
        files = {test: self._paths(x, f"{place}files.{test}") for test, x in table.files.items()}
        for test in files:
            check_choice(f"a key of {place}files", test, self.tests)
        files = {test: paths for test, paths in files.items() if paths}
        counts = set(map(len, files.values()))
        if len(counts) != 1:
            raise CbsumError(f"{place}files must have paths, and as many for each test set")
        return replace(system, seeds=_seeds_of_paths(system, counts.pop(), place), files=files)

    def _adapted(self, system: System, table: _SystemTable, place: str) -> System:
        pairs = self._path(table.adapt, f"{place}adapt")
        if not pairs:
            raise CbsumError(f"{place}adapt is empty; name a file of pairs")
        gamma = self._text(table.gamma, f"{place}gamma")
        parse_share(f"{place}gamma", gamma or "0")
        return replace(system, adapt=pairs, gamma=gamma, summarize=self._summarize(table, place))

    def _existing(self, system: System, table: _SystemTable, place: str) -> System:
        paths = self._paths(table.model, f"{place}model")
        models = tuple(str(Path(x).parent) if Path(x).name in FILES else x for x in paths)
        if not models:
            raise CbsumError(f"{place}model is empty; name a checkpoint or an export")
        system = replace(system, seeds=_seeds_of_paths(system, len(models), place), models=models)
        if table.summarize is None and not any(map(is_export, models)):
            return system
        for flag in SummarizerSetup.unused(system.decode):
            raise CbsumError(
                f"{place}decode has {flag}, but `cbsum summarize` decodes this model; "
                "give that command's flags as `summarize`"
            )
        return replace(system, summarize=self._summarize(table, place))

    def _summarize(self, table: _SystemTable, place: str) -> Flags:
        flags = self._flags(table, "summarize", place)
        with at_place(f"{place}summarize"):
            SummarizerSetup.parse(flags)
        return flags

    def _earlier(self, value: str, key: str) -> str | None:
        # A name may hold a dollar sign.
        name = value if value in self.systems else self._text(value, key)
        if name and name not in self.systems:
            raise CbsumError(f"{key} must name a system above this one, but is {name}")
        return name or None

    def _text(self, value: str, key: str) -> str:
        """``value`` with its variables filled in."""

        def fill(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name and name not in self._variables:
                raise CbsumError(f"{key} uses ${name}, which is not among the [variables]")
            return self._variables[name] if name else "$"

        text = _VARIABLE.sub(fill, value)
        check_limit(f"{key}, once it is filled in", len(text), MAX_PLAN_VALUE, "characters")
        if "${" in text and key != "title":
            raise CbsumError(f"{key} has ${{...}}, for which fairseq would put in another value")
        return text

    def _path(self, value: str, key: str) -> str:
        """``value`` as the path of something that exists, unless it is empty."""
        path = os.path.expanduser(self._text(value, key))
        if path:
            _check_path(path, f"{key} is")
        return path

    def _paths(self, value: str | tuple[str, ...], key: str) -> tuple[str, ...]:
        """One path or a list of them, without those that are empty."""
        found = (self._path(path, key) for path in ([value] if isinstance(value, str) else value))
        paths = tuple(filter(None, found))
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise CbsumError(f"{key} names a file twice, which would count as two seeds")
        return paths

    def _flags(self, table: Struct, kind: str, place: str) -> Flags:
        """The ``table``'s flags of a ``kind``. They are split before variables are filled in."""
        value, key = getattr(table, kind) or "", place + kind
        self._text(value, key)
        with at_place(f"{key} is not a list of flags"):
            flags = parse_flags(value, repeatable=["--questions"])
        flags = {name: [self._text(x, key) for x in values] for name, values in flags.items()}
        _check_flags(flags, kind, key)
        return flags


def _read_toml(path: str) -> dict[str, Any]:
    try:
        text = read_text(path, MAX_PLAN_CHARACTERS, ReadOptions())
    except CbsumError as error:
        # TOML is UTF-8, so the command has no --encoding to offer.
        raise CbsumError(str(error).partition(", or name its encoding")[0]) from None
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        check_limit(f"{path}, line {number}", line.count("."), MAX_PLAN_DOTS_A_LINE, "dots")
    check_limit(path, text.count("."), MAX_PLAN_DOTS, "dots")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Spelled out, the line shows a no-break space or a curly quote.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + ascii(lines[int(place[1]) - 1][:80]) if place else ""
        raise CbsumError(f"{path}: not valid TOML: {error}{line}") from None


def _convert(values: object, schema: type[_Table], place: str, known: Collection[str]) -> _Table:
    """The ``values`` of the table at ``place``, which may have the ``known`` keys."""
    if not isinstance(values, dict):
        raise CbsumError(f"{place.removesuffix('.')} must be a table, but is {str(values)[:40]}")
    for key in sorted(values.keys() - set(known)):
        near = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {near[0]}?" if near else f"known: {', '.join(sorted(known))}"
        raise CbsumError(f"{place}{key[:64]} has no meaning here; {hint}")
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        problem, key = re.findall(r"(.*) - at `\$\.(\w+)", str(error))[-1]
        raise CbsumError(f"{place}{key} cannot be {str(values[key])[:40]}: {problem}") from None


def _check_flags(flags: Flags, kind: str, key: str) -> None:
    # A variable may hold a flag.
    flags = parse_flags(flag_words(flags), repeatable=FILE_FLAGS)
    for flag, values in flags.items():
        if flag in _SET_BY_THE_EXPERIMENT.get(kind, ()):
            raise CbsumError(f"{key} cannot have {flag}, which the experiment decides")
        for path in values if flag in FILE_FLAGS else ():
            _check_path(path, f"{key} names")
    if kind == "decode":
        with at_place(key):
            _refuse_writing(fairseq_flags(flag_words(flags)))


def _refuse_writing(flags: Flags) -> None:
    for flag in flags.keys() & _WRITING_FLAGS:
        raise CbsumError(f"a plan cannot have {flag}, since its jobs write only files of their own")


def _check_path(path: str, place: str) -> None:
    if path.startswith("-"):
        raise CbsumError(f"{place} {path}, which looks like a flag; write ./{path}")
    if not (os.path.isfile(path) or os.path.isdir(path)):
        problem = "is no file or folder" if os.path.exists(path) else "does not exist"
        raise CbsumError(f"{place} {path}, which {problem}")


def _seeds(seeds: Sequence[int], key: str) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**31 for seed in seeds):
        raise CbsumError(f"{key} must be different whole numbers from 0, but is {list(seeds)}")
    return tuple(seeds)


def _seeds_of_paths(system: System, count: int, place: str) -> tuple[int, ...]:
    """The seeds of so many existing runs: the ``system``'s own, or else the numbers of several."""
    if system.seeds and len(system.seeds) != count:
        raise CbsumError(f"{place}seeds has {len(system.seeds)} seeds for {count} paths")
    return system.seeds or tuple(range(1, count + 1) if count > 1 else ())
