"""A plan: the data, systems, seeds and test sets of an experiment."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis.flags import Analysis
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment import plan_file
from fairseq_cbsum.experiment.plan_file import convert, named
from fairseq_cbsum.recipes.flags import Flags, at_place, fairseq_flags, flag_words, parse_flags
from fairseq_cbsum.recipes.options import TrainingOptions

_SET_BY_THE_EXPERIMENT = {
    "train": ("--seed", "--save-dir", "--dry-run", "--fixed-encoder"),
    "decode": ("--path", "--gen-subset", "--results-path", "--quiet", "--task"),
    "score": ("--per-example", "--engine", "--json"),
}
# The flags whose files decide a result by their content.
FILE_FLAGS = ("--finetune-from-model", "--embed-path", "--squad", "--questions", "--urls")
# With these flags fairseq writes into a file that may be anyone's.
_WRITING_FLAGS = ("--log-file", "--aim-repo", "--distributed-init-method", "--plasma-path")
_READING_FLAGS = ("--hypothesis-", "--reference-", "--encoding", "--delimiter")


@dataclass(frozen=True)
class TestSet:
    """A split of a data folder, and how it is decoded, scored and analysed."""

    name: str
    data: str
    split: str
    references: str | None
    decode: Flags
    score: Flags
    analyses: tuple[Analysis, ...]
    saliency: Flags
    memory: Flags
    imports: tuple[str, ...]  # the code that decoding would import

    def analysis_words(self, kind: Analysis) -> list[str]:
        """The flags of ``cbsum analyze kind``: its own, and those for reading among ``score``."""
        own = {"saliency": self.saliency, "memory": self.memory}.get(kind, {})
        words = [x for name, values in own.items() for v in values or [""] for x in (name, v) if x]
        reading = {k: x for k, x in self.score.items() if k.startswith(_READING_FLAGS)}
        return words + flag_words(reading)


@dataclass(frozen=True)
class System:
    """Either trained, with ``train`` flags, or the ``lead`` sentences, or given as ``files``."""

    name: str
    baseline: str | None
    train: Flags = field(default_factory=dict)
    stage: str = ""
    fixed_encoder: str | None = None
    seeds: tuple[int, ...] = ()
    lead: int | None = None
    files: Mapping[str, str] | None = None  # by test set
    imports: tuple[str, ...] = ()  # the code that training would import

    def has_record(self, test: TestSet | None) -> bool:
        """Whether the system gets a result on ``test``, or for None one of its training."""
        return (self.files is None or test.name in self.files) if test else bool(self.train)


class Plan:
    """A plan with its variables filled in, and each test set's and system's flags complete.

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
        values = plan_file.read_toml(path)
        with at_place(path):
            self._given_seeds = _seeds(seeds, "--seeds")
            self._read(values, variables)

    def _read(self, values: dict[str, Any], variables: Mapping[str, str]) -> None:
        # The version comes first, since a later one may have other keys.
        self._top = top = convert({"format_version": 1} | values, plan_file.PlanTable)
        self._fill = plan_file.Variables(top.variables, variables)
        self.title = self._fill.text(top.title, "title") or self.name
        self.data = self._fill.path(top.data, "data")
        if not self.data:
            raise CbsumError("data is missing; name a folder of `cbsum preprocess`")
        if not top.systems:
            raise CbsumError("systems is missing; add a table such as [systems.pg]")
        self._shared = {kind: self._flags(top, kind, "") for kind in _SET_BY_THE_EXPERIMENT}
        self.tests = {x[0]: self._test(*x) for x in named(top.tests, "tests")}
        self.systems: dict[str, System] = {}
        for name, table, place in named(top.systems, "systems"):
            self.systems[name] = self._system(name, table, place)
        runs = sum(len(system.seeds) or 1 for system in self.systems.values())
        if runs * (len(self.tests) + 1) > plan_file.MAX_RECORDS:
            raise CbsumError(
                f"{runs:,} runs on {len(self.tests)} test sets are over the limit of "
                f"{plan_file.MAX_RECORDS:,} records; divide the plan"
            )

    def _flags(self, table: object, kind: str, place: str) -> Flags:
        flags = self._fill.flags(getattr(table, kind), place + kind)
        _check_flags(flags, kind, place + kind)
        return flags

    def _test(self, name: str, values: dict[str, Any], place: str) -> TestSet:
        table = convert(values, plan_file.TestTable, place)
        if ("saliency" in table.analyses) != bool(table.saliency.strip()):
            rule = 'needs both "saliency" among the analyses, and flags such as "--squad FILE"'
            raise CbsumError(f"{place}saliency {rule}")
        if table.memory and "memory" not in table.analyses:
            raise CbsumError(f'{place}memory needs "memory" among the analyses')
        split = self._fill.text(table.split, f"{place}split") or "test"
        if split.startswith("-") or "/" in split:
            raise CbsumError(f"{place}split must be the name of a split, but is {split}")
        decode = self._shared["decode"] | self._flags(table, "decode", place)
        with at_place(f"{place}decode"):
            _refuse_outside_files(passed := fairseq_flags(flag_words(decode)))
        return TestSet(
            name=name,
            data=self._fill.path(table.data, f"{place}data") or self.data,
            split=split,
            references=self._fill.path(table.references, f"{place}references") or None,
            decode=decode,
            score=self._shared["score"] | self._flags(table, "score", place),
            analyses=tuple(kind for kind in plan_file.ANALYSES if kind in table.analyses),
            saliency=self._flags(table, "saliency", place),
            memory=self._flags(table, "memory", place),
            imports=_imports(passed),
        )

    def _system(self, name: str, values: dict[str, Any], place: str) -> System:
        if "lead" in values:
            lead = convert(values, plan_file.LeadTable, place)
            return System(name, self._baseline(lead.baseline, place), lead=lead.lead)
        if "files" in values:
            given = convert(values, plan_file.FilesTable, place)
            files = {k: self._fill.path(x, f"{place}files.{k}") for k, x in given.files.items()}
            files = {test: path for test, path in files.items() if path}
            if not files or given.files.keys() - self.tests.keys():
                problem = "has a key that is " if files.keys() & self.tests.keys() else "names "
                tests = ", ".join(self.tests)
                raise CbsumError(f"{place}files {problem}none of the test sets ({tests})")
            return System(name, self._baseline(given.baseline, place), files=files)
        return self._trained(name, convert(values, plan_file.TrainedTable, place), place)

    def _trained(self, name: str, table: plan_file.TrainedTable, place: str) -> System:
        flags = self._shared["train"] | self._flags(table, "train", place) | self._given_train
        if "--recipe" not in flags:
            raise CbsumError(
                f"{place}train needs --recipe paper or --recipe small, here or at the top"
            )
        with at_place(place.rstrip(".")):
            options = TrainingOptions.parse([self.data, *flag_words(flags), "--save-dir", ""])
            _refuse_outside_files(options.flags, options.rl_flags)
        stages = ["xe", *["coverage"] * options.coverage, *["rl"] * options.rl]
        stage = self._fill.text(table.stage, f"{place}stage") or stages[-1]
        if stage not in stages:
            raise CbsumError(f"{place}stage must be one of {', '.join(stages)}, but is {stage}")
        planned = _seeds(table.seeds, f"{place}seeds") or _seeds(self._top.seeds, "seeds") or (1,)
        seeds = self._given_seeds or planned
        source = self._earlier(table.fixed_encoder, f"{place}fixed_encoder")
        if source and (lacking := set(seeds) - set(self.systems[source].seeds)):
            raise CbsumError(
                f"{place}fixed_encoder {source} is not trained with seed {min(lacking)}"
            )
        baseline = self._baseline(table.baseline, place)
        imports = _imports(options.flags, options.rl_flags)
        return System(name, baseline, flags, stage, source, seeds, imports=imports)

    def _baseline(self, value: str, place: str) -> str | None:
        return self._earlier(value, f"{place}baseline") or next(iter(self.systems), None)

    def _earlier(self, value: str, key: str) -> str | None:
        if (name := self._fill.text(value, key)) and name not in self.systems:
            raise CbsumError(f"{key} must name a system above this one, but is {name}")
        return name or None


def _check_flags(flags: Flags, kind: str, key: str) -> None:
    # A variable may hold a flag.
    flags = parse_flags(flag_words(flags), repeatable=FILE_FLAGS)
    for flag in flags.keys() & _SET_BY_THE_EXPERIMENT.get(kind, ()):
        raise CbsumError(f"{key} cannot have {flag}, which the experiment decides")
    for path in (path for flag in FILE_FLAGS for path in flags.get(flag, ())):
        plan_file.check_path(path, f"{key} names")


def _refuse_outside_files(*groups: Flags) -> None:
    for flag in (flag for flags in groups for flag in flags if flag in _WRITING_FLAGS):
        raise CbsumError(f"a plan cannot have {flag}, since its jobs write only files of their own")


def _imports(*groups: Flags) -> tuple[str, ...]:
    """The user's folders and modules that fairseq would import for these flags."""
    found = []
    for flags in groups:
        found += flags.get("--user-dir", [])
        formula = "".join(flags.get("--rl-reward", [])).replace(" ", "")
        found += [term.rpartition(":")[0] for term in re.split("[+*]", formula) if ":" in term]
    return tuple(dict.fromkeys(found))


def _seeds(seeds: Sequence[int], key: str) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds) or not all(0 <= x <= plan_file.MAX_SEED for x in seeds):
        raise CbsumError(f"{key} must be different whole numbers from 0, but is {list(seeds)}")
    return tuple(seeds)
