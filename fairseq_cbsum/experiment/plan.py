"""A plan: the data, systems, seeds and test sets of an experiment."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.section import Section
from fairseq_cbsum.recipes.flags import Flags, flag_words

FORMAT_VERSION = 1
STAGES = ("xe", "coverage", "rl")
ANALYSES = ("memory", "saliency", "repetition", "abstraction")
_SET_BY_THE_EXPERIMENT = {
    "train": ("--seed", "--save-dir", "--dry-run", "--fixed-encoder"),
    "decode": ("--path", "--gen-subset", "--results-path", "--quiet", "--task"),
    "score": ("--per-example", "--engine", "--json"),
}
# The flags whose files decide a result by their content.
FILE_FLAGS = ("--finetune-from-model", "--embed-path", "--squad", "--questions", "--urls")
_FIELD_FLAGS = ("--hypothesis-field", "--reference-field", "--reference-lists")
_SWITCHES = {"coverage": "--no-coverage", "rl": "--no-rl"}


@dataclass(frozen=True)
class TestSet:
    name: str
    data: str
    split: str
    references: str | None
    decode: Flags
    score: Flags
    analyses: tuple[str, ...]
    saliency: Flags

    @property
    def field_words(self) -> list[str]:
        """The flags among ``score`` that every reader of the files needs."""
        return flag_words({name: x for name, x in self.score.items() if name in _FIELD_FLAGS})

    @property
    def saliency_words(self) -> list[str]:
        flags = self.saliency.items()
        return [x for name, values in flags for v in values or [""] for x in (name, v) if x]


@dataclass(frozen=True)
class System:
    """Either trained, with ``train`` flags, or the ``lead`` sentences, or given as ``files``."""

    name: str
    baseline: str | None
    train: Flags | None = None
    stage: str = ""
    fixed_encoder: str | None = None
    seeds: tuple[int, ...] = ()
    lead: int | None = None
    files: Mapping[str, str] | None = None  # by test set

    def has_summaries_for(self, test: TestSet) -> bool:
        return self.files is None or test.name in self.files


@dataclass(frozen=True)
class Plan:
    path: str
    title: str
    data: str
    systems: dict[str, System]
    tests: dict[str, TestSet]

    @property
    def name(self) -> str:
        return Path(self.path).stem

    @classmethod
    def read(
        cls,
        path: str,
        variables: Mapping[str, str] | None = None,
        seeds: tuple[int, ...] = (),
        train: Flags | None = None,
    ) -> "Plan":
        """``variables``, ``seeds`` and the ``train`` flags take the place of the plan's own."""
        for flag in (train or {}).keys() & _SET_BY_THE_EXPERIMENT["train"]:
            raise CbsumError(f"--train-args cannot have {flag}, which the experiment decides")
        with Section.of_file(path, variables or {}, FORMAT_VERSION) as root:
            title, data = root.text("title") or Path(path).stem, root.path("data") or ""
            shared = {name: _flags(root, name) for name in _SET_BY_THE_EXPERIMENT}
            tests = {name: _test(name, x, data, shared) for name, x in root.sections("tests")}
            own_seeds = root.numbers("seeds") or (1,)
            sections = root.sections("systems")
            # A mistyped key here would otherwise be reported as something that is missing.
            root.refuse_strays()
            if not data:
                raise root.error("data", "is missing; name a folder of `cbsum preprocess`")
            systems: dict[str, System] = {}
            for name, section in sections:
                baseline = _earlier(section, "baseline", systems) or next(iter(systems), None)
                if "lead" in section:
                    systems[name] = System(name, baseline, lead=section.number("lead"))
                elif "files" in section:
                    systems[name] = System(name, baseline, files=_files(section, tests))
                else:
                    flags = shared["train"] | _flags(section, "train") | (train or {})
                    planned = section.numbers("seeds") or own_seeds
                    systems[name] = _trained(
                        name, baseline, section, flags, seeds or planned, systems
                    )
            if not systems:
                raise root.error("systems", "is missing; add a table such as [systems.pg]")
        return cls(path, title, data, systems, tests)


def _flags(section: Section, name: str) -> Flags:
    flags = section.flags(name)
    for flag in flags.keys() & _SET_BY_THE_EXPERIMENT.get(name, ()):
        raise section.error(name, f"cannot have {flag}, which the experiment decides")
    for path in (path for flag in FILE_FLAGS for path in flags.get(flag, ())):
        if not os.path.exists(path):
            raise section.error(name, f"names {path}, which does not exist")
    return flags


def _test(name: str, section: Section, data: str, shared: Mapping[str, Flags]) -> TestSet:
    analyses, saliency = section.choices("analyses", ANALYSES), _flags(section, "saliency")
    if ("saliency" in analyses) != bool(saliency):
        rule = 'needs both "saliency" among the analyses, and flags such as "--squad FILE"'
        raise section.error("saliency", rule)
    return TestSet(
        name=name,
        data=section.path("data") or data,
        split=section.text("split") or "test",
        references=section.path("references"),
        decode=shared["decode"] | _flags(section, "decode"),
        score=shared["score"] | _flags(section, "score"),
        analyses=analyses,
        saliency=saliency,
    )


def _files(section: Section, tests: Mapping[str, TestSet]) -> dict[str, str]:
    files = section.table("files")
    if found := {name: path for name in tests if (path := files.path(name))}:
        return found
    raise section.error("files", f"names none of the test sets ({', '.join(tests)})")


def _trained(
    name: str,
    baseline: str | None,
    section: Section,
    flags: Flags,
    seeds: tuple[int, ...],
    earlier: Mapping[str, System],
) -> System:
    if "--recipe" not in flags:
        raise section.error("train", "needs --recipe paper or --recipe small, here or at the top")
    stages = [stage for stage in STAGES if _SWITCHES.get(stage) not in flags]
    stage = section.text("stage") or stages[-1]
    if stage not in stages:
        raise section.error("stage", f"must be one of {', '.join(stages)}, but is {stage}")
    source = _earlier(section, "fixed_encoder", earlier)
    if source and (lacking := set(seeds) - set(earlier[source].seeds)):
        raise section.error("fixed_encoder", f"{source} is not trained with seed {min(lacking)}")
    return System(name, baseline, flags, stage, source, seeds)


def _earlier(section: Section, key: str, systems: Mapping[str, System]) -> str | None:
    name = section.text(key)
    if name is not None and name not in systems:
        raise section.error(key, f"must name a system above this one, but is {name}")
    return name
