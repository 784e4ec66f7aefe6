"""A plan's jobs and their steps: where their files go, and whether they have finished.

A file's name holds a key of all the settings, data and code that decide its content. So a step is
finished if its record is there, and never replaces the files of another. The keys are a stored
format: if one changed, finished work would be done again.
"""

import functools
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL, WEIGHTS, is_export
from fairseq_cbsum.data.folder import DataFolder, fingerprint, training_fingerprint
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.experiment import records
from fairseq_cbsum.experiment.plan import FILE_FLAGS, PLAIN_NAME, Plan, TestSet
from fairseq_cbsum.train import FREE_FLAGS, LAST, STAGE_RESULTS, Flags, TrainingOptions
from fairseq_cbsum.train.user_code import UserCode


class Workspace:
    """A ``plan`` with its folders: ``output`` for models and summaries, ``results`` for records."""

    def __init__(self, plan: Plan, output: Path, results: Path) -> None:
        self.plan, self.output, self.results = plan, output, results
        self.fingerprint = functools.cache(lambda *paths: fingerprint(map(Path, paths)))
        self.training_data = functools.cache(lambda: training_fingerprint([plan.data]))
        self.run = functools.cache(functools.partial(Run, self))
        self.old_rouge_holds: dict[tuple[Path, str], bool] = {}
        self._user_dirs = [x for system in plan.systems.values() for x in system.rl_code.folders]
        self._code_hashes: dict[UserCode, str] = {}

    def refresh(self) -> None:
        """Look at the user's code anew."""
        self._code_hashes.clear()
        self.run.cache_clear()

    def jobs(self) -> list["Job"]:
        """All jobs for the user's code as it is now, each after the one that it needs."""
        self.refresh()
        runs = [run for name in self.plan.systems for run in self.runs(name)]
        # Seed by seed, so that the first jobs already give whole tables.
        runs.sort(key=lambda run: (run.system.has_model, bool(run.system.training), run.seed or 0))
        jobs: dict[str, Job] = {}
        for run in runs:
            job = jobs.setdefault(run.job_key, Job(len(jobs) + 1))
            job.runs.append(run)
            if run.source:
                job.after = jobs[run.source.job_key].number
        return list(jobs.values())

    def runs(self, system: str, counts_code: bool = True) -> list["Run"]:
        """One run for each seed of ``system``."""
        seeds = self.plan.systems[system].seeds or [None]
        return [self.run(system, seed, counts_code) for seed in seeds]

    def code(self, jobs: Sequence["Job"]) -> UserCode:
        """All of the user's code that ``jobs`` import."""
        systems = {run.system.name: run.system for job in jobs for run in job.runs}.values()
        parts = [system.rl_code for system in systems]
        for test in self.plan.tests.values():
            parts += [*(system.decoding_code(test) for system in systems), test.metric_code]
        return UserCode.joined(parts)

    def code_hash(self, code: UserCode) -> str:
        """That of ``code`` when the jobs were listed."""
        if code not in self._code_hashes:
            self._code_hashes[code] = code.fingerprint(self._user_dirs)
        return self._code_hashes[code]

    def require_same_code(self) -> None:
        """Refuse to make files under the keys of code that has since been edited."""
        for code, then in self._code_hashes.items():
            if code.fingerprint(self._user_dirs) != then:
                names = ", ".join(code.names)
                raise CbsumError(f"{names} was edited while the plan ran; run the plan again")

    def by_content(self, flags: Flags) -> Flags:
        """``flags`` with a hash in place of each file's name."""
        names = [name for name in FILE_FLAGS if name in flags]
        # This one may also name a model on the hub.
        if any(Path(path).is_dir() for path in flags.get("--pretrained", ())):
            names.append("--pretrained")
        return flags | {name: [self.fingerprint(*flags[name])] for name in names}

    def texts_key(self, test: TestSet) -> str:
        """A hash of the articles and summaries of ``test``."""
        folder = DataFolder(test.data)
        folder.require_split(test.split)
        files = sorted(x for x in folder.path.iterdir() if x.name.startswith(f"{test.split}."))
        return self.fingerprint(folder.dictionary, *files)

    def texts(self, test: TestSet) -> str:
        """The file with those as text. It is made if missing."""
        path = self.output / "texts" / f"{test.split}-{self.texts_key(test)[:10]}.jsonl"
        if not path.exists():
            records.write_texts(test.data, test.split, path)
        return str(path)


class Run:
    """A system with one of its seeds, or with None if it has none.

    Unless it ``counts_code``, it has the keys of version 0.1, which left out the user's code.
    """

    def __init__(self, space: Workspace, system: str, seed: int | None, counts_code: bool) -> None:
        self.space, self.system = space, space.plan.systems[system]
        self.seed, self.counts_code = seed, counts_code
        source = self.system.start or self.system.fixed_encoder
        self.source: Run | None = space.run(source, seed, counts_code) if source else None

    def step(self, test: TestSet | None) -> "Step | None":
        """The step that gives its result on ``test``, or for None that of its training."""
        files = self.system.files
        has_step = (files is None or test.name in files) if test else self.system.training
        return Step(self, test) if has_step else None

    def own(self, paths: Sequence[str]) -> Path:
        """Its one among the ``paths`` of its system's runs."""
        return Path(paths[0 if self.seed is None else self.system.seeds.index(self.seed)])

    def file(self, folder: Path, name: str) -> Path:
        """Its file of that ``name`` below ``folder``."""
        system = self.system.name
        is_plain = PLAIN_NAME.fullmatch(system) and len(system.encode()) <= 200
        if not is_plain or system.startswith("tables."):
            system = "-".join([*re.findall(r"\w+", system[:40]), _key(system)[:6]])
        path = Path(system, "" if self.seed is None else f"seed-{self.seed}", name)
        # Version 0.1 kept the spaces of a system's name, so a file that is there keeps them too.
        if (folder / path).exists():
            return folder / path
        return folder / re.sub(r" *\+ *", "+", str(path)).replace(" ", "-")

    def code_keys(self, code: UserCode) -> list[str]:
        """The hash of ``code``, or nothing if there is none."""
        return [self.space.code_hash(code)] if code.names and self.counts_code else []

    @property
    def job_key(self) -> str:
        """Runs that have the same are one job."""
        if self.system.training:
            return self.training_key
        return self.model_key if self.system.has_model else ""

    @functools.cached_property
    def training_key(self) -> str:
        """A hash of all that decides its training, but for the code that only RL imports."""
        space, system = self.space, self.system
        if system.adapt:
            words = ["--gamma", system.gamma] if system.gamma else []
            return _key(space.fingerprint(system.adapt, NEWS_MODEL / WEIGHTS), words, self.seed)
        flags = system.train.without(*FREE_FLAGS, "--processes")
        if system.start:
            flags["start"] = []
        # Keys without a weight stand for 1, which is what version 0.1 trained with.
        if self._scales_coverage():
            flags["--coverage-weight"] = ["1 - gamma"]
        elif flags.get("--coverage-weight") == ["1"]:
            del flags["--coverage-weight"]
        # Keys without a gamma stand for 2/3, which is no longer the default of fairseq's models.
        options = system.training
        if options and options.is_fairseq_model and "--gamma" not in options.flags:
            flags["--gamma"] = ["0, or that of its start"]
        settings = space.by_content(flags), self.seed, self.source and self.source.model_key
        return _key(space.training_data(), *settings, *self.code_keys(system.code))

    def _scales_coverage(self) -> bool:
        options = self.system.training
        if not options or options.is_fairseq_model or "--coverage-weight" in options.flags:
            return False
        gamma = options.flags.value("--gamma")
        has_coverage = bool("coverage" in options.stages or self.system.start or options.start)
        return has_coverage and (gamma is None or parse_share("--gamma", gamma) > 0)

    @functools.cached_property
    def model_key(self) -> str:
        """A hash of all that decides its model."""
        if self.system.model:
            return self.space.fingerprint(self.checkpoint)
        update = [self.system.update] if self.system.update else []
        code = self._rl_code_keys() if self.system.stage == "rl" else []
        return _key(self.training_key, self.system.stage, *update, *code)

    def _rl_code_keys(self) -> list[str]:
        system = self.system
        return self.code_keys(system.rl_code) if system.rl_code != system.code else []

    @property
    def save_dir(self) -> Path:
        keys = [key[:10] for key in (self.training_key, *self._rl_code_keys())]
        return self.space.output / "models" / f"seed-{self.seed}-{'-'.join(keys)}"

    @property
    def checkpoint(self) -> Path:
        """Its model, which may be the folder of an export."""
        system = self.system
        if system.adapt:
            return self.save_dir
        if system.update:
            stage = self.save_dir / system.stage
            return next(stage.glob(f"checkpoint_*_{system.update}.pt"), stage / LAST)
        if system.training:
            return self.save_dir / STAGE_RESULTS[system.stage]
        path = self.own(system.model)
        if is_export(path) or path.is_file():
            return path
        from fairseq_cbsum.checkpoints.checkpoint import find_checkpoint

        return find_checkpoint(path)

    @property
    def training(self) -> TrainingOptions:
        """Its system's options, with its own seed, start and destination."""
        options = self.system.training
        assert options
        return replace(options, save_dir=str(self.save_dir), flags=options.flags | self._flags())

    def command(self) -> list[str]:
        """The ``cbsum train`` or ``cbsum adapt`` with which a user would make its model."""
        system, own = self.system, self._flags() | {"--save-dir": [str(self.save_dir)]}
        if system.adapt:
            gamma = ["--gamma", system.gamma] if system.gamma else []
            return ["cbsum", "adapt", system.adapt, *gamma, *own.words()]
        return ["cbsum", "train", self.space.plan.data, *(system.train | own).words()]

    def _flags(self) -> Flags:
        flags = Flags()
        if self.system.training and any(x.update for x in self.space.plan.systems.values()):
            flags["--keep-interval-updates"] = ["-1"]
        if self.source:
            flag = "--finetune-from-model" if self.system.start else "--fixed-encoder"
            flags[flag] = [str(self.source.checkpoint)]
        return flags | {"--seed": [str(self.seed)]}


@dataclass
class Step:
    """What gives one record: a ``run`` on a ``test`` set, or for None its training."""

    run: Run
    test: TestSet | None

    @functools.cached_property
    def key(self) -> str:
        """A hash of all that decides its record."""
        space, test = self.run.space, self.test
        if not test:
            return self.run.model_key
        references = test.references and space.fingerprint(test.references)
        flags = {kind: analysis.flags for kind, analysis in test.analyses.items()}
        saliency = space.by_content(flags.get("saliency", Flags()))
        settings = [references, test.score.without("--resample-seeds"), list(flags), saliency]
        if flags.get("memory"):
            settings.append(flags["memory"])
        metrics, code = test.settings.builtin_metrics(), self.run.code_keys(test.metric_code)
        # The user's code is not imported here, so any metric of theirs may read raw text.
        if code or any(metric.needs_raw_text for metric in metrics):
            files = (test.articles, *(metric.model for metric in metrics))
            settings += [space.fingerprint(x) for x in files if x and Path(x).exists()]
        return _key(self._summaries_key(test), *settings, *code)

    def _summaries_key(self, test: TestSet) -> str:
        run, space, system = self.run, self.run.space, self.run.system
        texts = space.texts_key(test)
        if system.summarize is not None:
            articles = test.articles and space.fingerprint(test.articles)
            texts = _key(texts, articles, bool(test.references))
        if system.has_model:
            code = run.code_keys(system.decoding_code(test))
            return _key(texts, run.model_key, system.decoding(test), *code)
        return _key(texts, system.lead, system.files and space.fingerprint(self.summaries))

    @property
    def summaries(self) -> Path:
        run, test = self.run, self.test
        assert test
        if run.system.files:
            return run.own(run.system.files[test.name])
        name = f"{test.name}-{self._summaries_key(test)[:10]}.txt"
        return run.file(run.space.output / "summaries", name)

    @property
    def path(self) -> Path:
        """The file with its record."""
        name = f"on-{self.test.name}" if self.test else "training"
        return self.run.file(self.run.space.results, f"{name}-{self.key[:10]}.json")

    def read(self) -> records.Record | None:
        """Its record, if there is one that today's settings, data, code and ROUGE would give."""
        space, test = self.run.space, self.test
        record = records.read_record(self.path) if self.path.exists() else None
        if not record or record.key != self.key:
            return None
        if test and record.has_old_rouge:
            name = self.path, record.outputs.score.signature
            if name not in space.old_rouge_holds:
                files = self.summaries, test.references or space.texts(test)
                space.old_rouge_holds[name] = records.rouge_holds(record, *files, test.settings)
            return record if space.old_rouge_holds[name] else None
        return record


@dataclass
class Job:
    """The runs that one model serves, or else all those that need none."""

    number: int
    runs: list[Run] = field(default_factory=list)
    after: int | None = None  # the job whose model it starts from, or whose encoder it takes

    @property
    def name(self) -> str:
        first = self.runs[0]
        names = ", ".join(dict.fromkeys(run.system.name for run in self.runs))
        has_seed = first.system.has_model and first.seed is not None
        return f"{names} (seed {first.seed})" if has_seed else names

    def missing(self) -> list[Step]:
        """The steps whose records it has yet to write."""
        tests = (None, *self.runs[0].space.plan.tests.values())
        steps = (run.step(test) for test in tests for run in self.runs)
        return [step for step in steps if step and not step.read()]


def _key(*settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]
