"""A plan: the data, systems, seeds and test sets of an experiment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_cbsum.checkpoints.export import FILES, is_export
from fairseq_cbsum.errors import CbsumError, at_place, check_choice, check_limit, parse_share
from fairseq_cbsum.experiment import plan_file, summarize_flags
from fairseq_cbsum.experiment.parts import System, TestSet
from fairseq_cbsum.experiment.plan_file import convert, named
from fairseq_cbsum.metrics.settings import Settings
from fairseq_cbsum.train.flags import Flags, fairseq_flags, first_value, flag_words, parse_flags
from fairseq_cbsum.train.options import TrainingOptions
from fairseq_cbsum.train.stages import COVERAGE_WEIGHT
from fairseq_cbsum.train.user_code import UserCode

_SET_BY_THE_EXPERIMENT = {
    "train": ("--seed", "--save-dir", "--dry-run", "--fixed-encoder"),
    "decode": ("--path", "--gen-subset", "--results-path", "--quiet", "--task"),
    "score": ("--per-example", "--engine", "--json", "--articles"),
}
# The flags whose files decide a result by their content.
FILE_FLAGS = ("--finetune-from-model", "--embed-path", "--squad", "--questions", "--urls")
# With these flags fairseq writes into a file that may be anyone's.
_WRITING_FLAGS = ("--log-file", "--aim-repo", "--distributed-init-method", "--plasma-path")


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
        values = {"format_version": plan_file.FORMAT_VERSION} | values
        self._top = top = convert(values, plan_file.PlanTable)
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
        records = runs * (len(self.tests) + 1)
        check_limit(f"{runs:,} runs", records, plan_file.MAX_RECORDS, "records", "divide the plan")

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
        score = self._shared["score"] | self._flags(table, "score", place)
        with at_place(place.rstrip(".")):
            settings = Settings.from_flags(flag_words(score))
        if settings.ignore_empty_summary:
            raise CbsumError(
                f"{place}score cannot have --ignore-empty-summary, since the systems would be "
                "scored on different examples; give their summaries to `cbsum compare` for that"
            )
        return TestSet(
            name=name,
            data=self._fill.path(table.data, f"{place}data") or self.data,
            split=split,
            articles=self._fill.path(table.articles, f"{place}articles") or None,
            references=self._fill.path(table.references, f"{place}references") or None,
            decode=decode,
            score=score,
            settings=settings,
            analyses=tuple(kind for kind in plan_file.ANALYSES if kind in table.analyses),
            saliency=self._flags(table, "saliency", place),
            memory=self._flags(table, "memory", place),
        )

    def _system(self, name: str, values: dict[str, Any], place: str) -> System:
        if "lead" in values:
            lead = convert(values, plan_file.LeadTable, place)
            return System(name, self._baseline(lead.baseline, place), lead=lead.lead)
        if "files" in values:
            return self._given(name, convert(values, plan_file.FilesTable, place), place)
        if "adapt" in values:
            return self._adapted(name, convert(values, plan_file.AdaptedTable, place), place)
        if "model" in values:
            return self._existing(name, convert(values, plan_file.ModelTable, place), place)
        return self._trained(name, convert(values, plan_file.TrainedTable, place), place)

    def _given(self, name: str, table: plan_file.FilesTable, place: str) -> System:
        files = {k: self._fill.paths(x, f"{place}files.{k}") for k, x in table.files.items()}
        files = {test: paths for test, paths in files.items() if paths}
        if not files or table.files.keys() - self.tests.keys():
            problem = "has a key that is " if files.keys() & self.tests.keys() else "names "
            raise CbsumError(
                f"{place}files {problem}none of the test sets ({', '.join(self.tests)})"
            )
        runs, *others = {len(paths) for paths in files.values()}
        if others:
            raise CbsumError(f"{place}files must have as many paths for each test set")
        seeds = _run_seeds(table.seeds, runs, place)
        return System(name, self._baseline(table.baseline, place), seeds=seeds, files=files)

    def _existing(self, name: str, table: plan_file.ModelTable, place: str) -> System:
        paths = self._fill.paths(table.model, f"{place}model")
        models = tuple(str(Path(x).parent) if Path(x).name in FILES else x for x in paths)
        if not models:
            raise CbsumError(f"{place}model is empty; name a checkpoint or an export")
        decode, summarize = self._flags(table, "decode", place), None
        if table.summarize is not None or any(map(is_export, models)):
            summarize = self._summarize(table.summarize or "", f"{place}summarize")
            for flag in summarize_flags.unused(decode):
                raise CbsumError(
                    f"{place}decode has {flag}, but `cbsum summarize` decodes this model; "
                    "give that command's flags as `summarize`"
                )
        return System(
            name,
            self._baseline(table.baseline, place),
            seeds=_run_seeds(table.seeds, len(models), place),
            models=models,
            decode=decode,
            summarize=summarize,
        )

    def _adapted(self, name: str, table: plan_file.AdaptedTable, place: str) -> System:
        if not (pairs := self._fill.path(table.adapt, f"{place}adapt")):
            raise CbsumError(f"{place}adapt is empty; name a file of pairs")
        if gamma := self._fill.text(table.gamma, f"{place}gamma"):
            parse_share(f"{place}gamma", gamma)
        summarize = self._summarize(table.summarize, f"{place}summarize")
        return System(
            name,
            self._baseline(table.baseline, place),
            seeds=self._training_seeds(table.seeds, place),
            adapt=(pairs, "--gamma", gamma) if gamma else (pairs,),
            summarize=summarize,
        )

    def _summarize(self, value: str, key: str) -> Flags:
        flags = self._fill.flags(value, key)
        with at_place(key):
            summarize_flags.check_summarize_flags(flags)
        return flags

    def _training_seeds(self, own: Sequence[int], place: str) -> tuple[int, ...]:
        planned = _seeds(own, f"{place}seeds") or _seeds(self._top.seeds, "seeds") or (1,)
        return self._given_seeds or planned

    def _source(self, value: str, seeds: Sequence[int], key: str) -> str | None:
        if not (name := self._earlier(value, key)):
            return None
        trained = self.systems[name].seeds if self.systems[name].train else ()
        if lacking := set(seeds) - set(trained):
            raise CbsumError(f"{key} {name} is not trained with seed {min(lacking)}")
        return name

    def _trained(self, name: str, table: plan_file.TrainedTable, place: str) -> System:
        flags = self._shared["train"] | self._flags(table, "train", place) | self._given_train
        if "--recipe" not in flags:
            raise CbsumError(
                f"{place}train needs --recipe paper or --recipe small, here or at the top"
            )
        with at_place(place.rstrip(".")):
            options = TrainingOptions.parse([self.data, *flag_words(flags), "--save-dir", ""])
            _refuse_outside_files(options.flags, options.rl_flags)
            scales_coverage = _scales_coverage(options, has_start=bool(table.start))
        runs = {"xe": True, "coverage": options.coverage, "rl": options.rl}
        stages = [stage for stage in runs if runs[stage]]
        stage = self._fill.text(table.stage, f"{place}stage") or stages[-1]
        check_choice(f"{place}stage", stage, stages)
        seeds = self._training_seeds(table.seeds, place)
        if table.start and table.fixed_encoder:
            raise CbsumError(f"{place}start does not go with fixed_encoder")
        if table.start and (options.is_stock or "--finetune-from-model" in flags):
            raise CbsumError(
                f"{place}start is for a pointer-generator without --finetune-from-model"
            )
        decode = self._flags(table, "decode", place)
        return System(
            name,
            self._baseline(table.baseline, place),
            flags,
            stage,
            self._source(table.start, seeds, f"{place}start"),
            self._source(table.fixed_encoder, seeds, f"{place}fixed_encoder"),
            seeds,
            table.update,
            decode=decode,
            code=UserCode(UserCode.of(options.flags).folders),
            rl_code=UserCode.of(options.flags, options.rl_flags),
            scales_coverage=scales_coverage,
        )

    def _baseline(self, value: str, place: str) -> str | None:
        return self._earlier(value, f"{place}baseline") or next(iter(self.systems), None)

    def _earlier(self, value: str, key: str) -> str | None:
        # A name may hold a dollar sign.
        name = value if value in self.systems else self._fill.text(value, key)
        if name and name not in self.systems:
            raise CbsumError(f"{key} must name a system above this one, but is {name}")
        return name or None


def _check_flags(flags: Flags, kind: str, key: str) -> None:
    # A variable may hold a flag.
    flags = parse_flags(flag_words(flags), repeatable=FILE_FLAGS)
    for flag in flags.keys() & _SET_BY_THE_EXPERIMENT.get(kind, ()):
        raise CbsumError(f"{key} cannot have {flag}, which the experiment decides")
    for path in (path for flag in FILE_FLAGS for path in flags.get(flag, ())):
        plan_file.check_path(path, f"{key} names")
    if kind == "decode":
        with at_place(key):
            _refuse_outside_files(fairseq_flags(flag_words(flags)))


def _refuse_outside_files(*groups: Flags) -> None:
    for flag in (flag for flags in groups for flag in flags if flag in _WRITING_FLAGS):
        raise CbsumError(f"a plan cannot have {flag}, since its jobs write only files of their own")


def _scales_coverage(options: TrainingOptions, has_start: bool) -> bool:
    gamma = first_value(options.flags, "--gamma")
    if options.is_stock or COVERAGE_WEIGHT in options.flags:
        return False
    if gamma and not parse_share("--gamma", gamma):
        return False
    return options.coverage or has_start or "--finetune-from-model" in options.flags


def _run_seeds(given: Sequence[int], runs: int, place: str) -> tuple[int, ...]:
    """The seeds of existing ``runs``: those ``given``, or else the numbers of several."""
    if given and len(given) != runs:
        raise CbsumError(f"{place}seeds has {len(given)} seeds for {runs} paths")
    return _seeds(given, f"{place}seeds") or tuple(range(1, runs + 1) if runs > 1 else ())


def _seeds(seeds: Sequence[int], key: str) -> tuple[int, ...]:
    if len(set(seeds)) < len(seeds) or not all(0 <= x <= plan_file.MAX_SEED for x in seeds):
        raise CbsumError(f"{key} must be different whole numbers from 0, but is {list(seeds)}")
    return tuple(seeds)
