"""A plan's jobs, where their files go, and the keys that tell whether they have finished."""

import copy
import functools
import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.checkpoints.export import NEWS_MODEL, WEIGHTS, is_export
from fairseq_cbsum.data.folder import DataFolder, fingerprint, training_fingerprint
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.old_scores import has_old_rouge, still_holds
from fairseq_cbsum.experiment.parts import System, TestSet
from fairseq_cbsum.experiment.plan import FILE_FLAGS, Plan
from fairseq_cbsum.experiment.plan_file import PLAIN_NAME
from fairseq_cbsum.experiment.records import Record, read_record
from fairseq_cbsum.experiment.texts import write_texts
from fairseq_cbsum.train.flags import Flags, flag_words
from fairseq_cbsum.train.options import TrainingOptions
from fairseq_cbsum.train.stages import COVERAGE_WEIGHT, FREE_FLAGS, LAST, STAGE_CHECKPOINTS
from fairseq_cbsum.train.user_code import UserCode

_FREE = (*FREE_FLAGS, "--processes")


class Run(NamedTuple):
    """A system with one of its seeds, or with None if it has none."""

    system: System
    seed: int | None

    @property
    def folder(self) -> Path:
        """Where its records and summaries go, below the folders for those."""
        name = self.system.name
        if not PLAIN_NAME.fullmatch(name) or name.startswith("tables.") or len(name.encode()) > 200:
            name = "-".join([*re.findall(r"\w+", name[:40]), _key(name)[:6]])
        return Path(name, "" if self.seed is None else f"seed-{self.seed}")

    def own(self, paths: Sequence[str]) -> Path:
        """Its one among the ``paths`` of its system's runs."""
        return Path(paths[0 if self.seed is None else self.system.seeds.index(self.seed)])


def runs_of(system: System) -> list[Run]:
    """One run for each seed of ``system``."""
    return [Run(system, seed) for seed in system.seeds] or [Run(system, None)]


@dataclass
class Job:
    """The runs that one model serves, or else all those that need none."""

    number: int
    runs: list[Run] = field(default_factory=list)
    after: int | None = None  # the job whose model it starts from, or whose encoder it takes

    @property
    def name(self) -> str:
        """Its systems and its seed."""
        system, seed = self.runs[0]
        names = ", ".join(dict.fromkeys(run.system.name for run in self.runs))
        return f"{names} (seed {seed})" if system.has_model and seed is not None else names


class Layout:
    """Where a ``plan``'s files are. Models and summaries go under ``work``, and what the tables
    need goes under ``results``.

    Names hold a key of the settings, data and code, so a run never replaces the files of another.
    """

    def __init__(self, plan: Plan, work: Path, results: Path) -> None:
        self.plan, self.work, self.results = plan, work, results
        self._fingerprint = functools.cache(lambda *paths: fingerprint(map(Path, paths)))
        self._training_keys: dict[tuple[str, int | None], str] = {}
        self._code_hashes: dict[UserCode, str] = {}
        self._counts_code = True
        self._still_holds: dict[tuple[Path, str], bool] = {}

    def code(self, jobs: Sequence[Job]) -> UserCode:
        """All of the user's code that ``jobs`` import."""
        systems = {run.system.name: run.system for job in jobs for run in job.runs}.values()
        parts = [system.rl_code for system in systems]
        for test in self.plan.tests.values():
            parts += [*(system.decoding_code(test) for system in systems), test.metric_code]
        return UserCode.joined(parts)

    def refresh(self) -> None:
        """Look at the user's code anew."""
        self._training_keys.clear()
        self._code_hashes.clear()

    def require_same_code(self) -> None:
        """Refuse to make files under the keys of code that has since been edited."""
        for code, then in self._code_hashes.items():
            if code.fingerprint(self._user_dirs) != then:
                names = ", ".join(code.names)
                raise CbsumError(f"{names} was edited while the plan ran; run the plan again")

    def jobs(self) -> list[Job]:
        """All jobs, each after the one that it needs."""
        jobs: dict[str | None, Job] = {}
        runs = [run for system in self.plan.systems.values() for run in runs_of(system)]
        # Seed by seed, so that the first jobs already give whole tables.
        for run in sorted(
            runs, key=lambda run: (run.system.has_model, bool(run.system.train), run.seed or 0)
        ):
            key = self._model_key(run) if run.system.models or run.system.adapt else None
            key = self._training_key(run) if run.system.train else key
            job = jobs.setdefault(key, Job(len(jobs) + 1))
            job.runs.append(run)
            if (first := job.runs[0].system).code != run.system.code:
                raise CbsumError(
                    f"{self.plan.path}: {first.name} and {run.system.name} differ only in "
                    "--user-dir, so they would share a model; give them other --arch names"
                )
            if source := self.source(run):
                job.after = jobs[self._training_key(source)].number
        return list(jobs.values())

    def missing(self, job: Job) -> list[tuple[Run, TestSet | None]]:
        """The records that ``job`` has yet to write. None stands for that of the training."""
        tests = (None, *self.plan.tests.values())
        wanted = ((run, test) for test in tests for run in job.runs if run.system.has_record(test))
        return [(run, test) for run, test in wanted if not self.read_record(run, test)]

    def read_record(self, run: Run, test: TestSet | None) -> Record | None:
        """The record of ``run`` on ``test``, if there is one of today's settings, data and code."""
        if not (path := self.record(run, test)).exists():
            return None
        try:
            record = read_record(path)
        except CbsumError as error:
            raise CbsumError(f"{error}; delete the file to make it again") from None
        if record.key != self.record_key(run, test):
            return None
        if test and has_old_rouge(record):
            name = path, record.outputs.score.signature
            if name not in self._still_holds:
                files = self.summaries(run, test), test.references or self.texts(test)
                self._still_holds[name] = still_holds(record, *files, test.settings)
            return record if self._still_holds[name] else None
        return record

    def record_without_code(self, run: Run, test: TestSet | None) -> Record | None:
        """The record of version 0.1, whose keys do not tell which code of the user's made it."""
        return self._without_code.read_record(run, test)

    @functools.cached_property
    def _without_code(self) -> "Layout":
        layout = copy.copy(self)
        layout._counts_code, layout._training_keys = False, {}
        return layout

    def training_options(self, run: Run) -> TrainingOptions:
        """What ``training_command`` asks for."""
        return TrainingOptions.parse(self.training_command(run)[2:])

    def training_command(self, run: Run) -> list[str]:
        """The ``cbsum train`` or ``cbsum adapt`` that trains ``run``."""
        own = ["--seed", str(run.seed), "--save-dir", str(self._save_dir(run))]
        if run.system.adapt:
            return ["cbsum", "adapt", *run.system.adapt, *own]
        flags = dict(run.system.train)
        if any(system.update for system in self.plan.systems.values()):
            flags["--keep-interval-updates"] = ["-1"]
        if source := self.source(run):
            flag = "--finetune-from-model" if run.system.start else "--fixed-encoder"
            flags[flag] = [str(self.checkpoint(source))]
        return ["cbsum", "train", self.plan.data, *flag_words(flags), *own]

    def source(self, run: Run) -> Run | None:
        """The run that ``run`` starts from, or whose encoder it takes."""
        name = run.system.start or run.system.fixed_encoder
        return Run(self.plan.systems[name], run.seed) if name else None

    def _save_dir(self, run: Run) -> Path:
        parts = [self._training_key(run)[:10], *(key[:10] for key in self._rl_code_keys(run))]
        return self.work / "models" / f"seed-{run.seed}-{'-'.join(parts)}"

    def same_before_rl(self, run: Run) -> list[Path]:
        """The other trainings that differ from that of ``run`` only in the code of RL."""
        own = self._save_dir(run)
        others = own.parent.glob(f"seed-{run.seed}-{self._training_key(run)[:10]}*")
        return sorted(path for path in others if path != own)

    def checkpoint(self, run: Run) -> Path:
        """The model of ``run``. It may be the folder of an export."""
        if run.system.adapt:
            return self._save_dir(run)
        if not run.system.models:
            result = self._save_dir(run) / STAGE_CHECKPOINTS[run.system.stage]
            return _at_update(result.parent, run.system.update) if run.system.update else result
        if is_export(path := run.own(run.system.models)) or path.is_file():
            return path
        from fairseq_cbsum.checkpoints.checkpoint import find_checkpoint

        return find_checkpoint(path)

    def summaries(self, run: Run, test: TestSet) -> Path:
        """The file with the summaries of ``run`` for ``test``."""
        if run.system.files:
            return run.own(run.system.files[test.name])
        name = f"{test.name}-{self._summaries_key(run, test)[:10]}.txt"
        return _without_spaces(self.work / "summaries", run.folder / name)

    def texts(self, test: TestSet) -> str:
        """The file with the articles and references of ``test``. It is made if missing."""
        path = self.work / "texts" / f"{test.split}-{self._texts_key(test)[:10]}.jsonl"
        if not path.exists():
            write_texts(test.data, test.split, path)
        return str(path)

    def record(self, run: Run, test: TestSet | None) -> Path:
        """The file with the result of ``run`` on ``test``, or of its training."""
        name = f"on-{test.name}" if test else "training"
        name += f"-{self.record_key(run, test)[:10]}.json"
        return _without_spaces(self.results, run.folder / name)

    def record_key(self, run: Run, test: TestSet | None) -> str:
        """A hash of all that decides the result of ``run`` on ``test``, or of its training."""
        if test is None:
            return self._model_key(run)
        saliency = self._by_content(test.saliency)
        references = test.references and self._fingerprint(test.references)
        summaries = self._summaries_key(run, test)
        # Records without flags for the memory test keep the keys that they always had.
        memory = [test.memory] if test.memory else []
        # This flag changes no score.
        score = {name: x for name, x in test.score.items() if name != "--resample-seeds"}
        code = self._code_keys(test.metric_code)
        return _key(summaries, references, score, test.analyses, saliency, *memory, *code)

    def _training_key(self, run: Run) -> str:
        if run.system.adapt:
            pairs, *words = run.system.adapt
            return _key(self._fingerprint(pairs, NEWS_MODEL / WEIGHTS), words, run.seed)
        if (name := (run.system.name, run.seed)) not in self._training_keys:
            flags = {k: v for k, v in run.system.train.items() if not k.startswith(_FREE)}
            source = self.source(run)
            if run.system.start:
                flags["start"] = []
            # Keys without a weight stand for 1, which is what version 0.1 trained with.
            if run.system.scales_coverage:
                flags[COVERAGE_WEIGHT] = ["1 - gamma"]
            elif flags.get(COVERAGE_WEIGHT) == ["1"]:
                del flags[COVERAGE_WEIGHT]
            code = self._code_keys(run.system.code)
            settings = self._by_content(flags), run.seed, source and self._model_key(source)
            self._training_keys[name] = _key(self._training_data, *settings, *code)
        return self._training_keys[name]

    def _code_keys(self, code: UserCode) -> list[str]:
        """The hash of ``code``, or nothing if there is none."""
        if not (code.names and self._counts_code):
            return []
        if code not in self._code_hashes:
            self._code_hashes[code] = code.fingerprint(self._user_dirs)
        return [self._code_hashes[code]]

    def _rl_code_keys(self, run: Run) -> list[str]:
        system = run.system
        return self._code_keys(system.rl_code) if system.rl_code != system.code else []

    @functools.cached_property
    def _user_dirs(self) -> list[str]:
        return [folder for x in self.plan.systems.values() for folder in x.rl_code.folders]

    def _by_content(self, flags: Flags) -> Flags:
        return flags | {x: [self._fingerprint(*flags[x])] for x in FILE_FLAGS if x in flags}

    def _model_key(self, run: Run) -> str:
        if run.system.models:
            return str(self._fingerprint(self.checkpoint(run)))
        update = [run.system.update] if run.system.update else []
        code = self._rl_code_keys(run) if run.system.stage == "rl" else []
        return _key(self._training_key(run), run.system.stage, *update, *code)

    def _summaries_key(self, run: Run, test: TestSet) -> str:
        system, texts = run.system, self._texts_key(test)
        if system.summarize is not None:
            articles = test.articles and self._fingerprint(test.articles)
            texts = _key(texts, articles, bool(test.references))
        if system.has_model:
            code = self._code_keys(system.decoding_code(test))
            return _key(texts, self._model_key(run), system.decoding(test), *code)
        return _key(
            texts, system.lead, system.files and self._fingerprint(self.summaries(run, test))
        )

    def _texts_key(self, test: TestSet) -> str:
        folder = DataFolder(test.data)
        folder.require_split(test.split)
        files = sorted(x for x in folder.path.iterdir() if x.name.startswith(f"{test.split}."))
        return str(self._fingerprint(folder.dictionary, *files))

    @functools.cached_property
    def _training_data(self) -> str:
        return training_fingerprint([self.plan.data])


def _at_update(stage: Path, update: int) -> Path:
    """The checkpoint of that ``update`` in the folder of a ``stage``, or else its last one."""
    return next(stage.glob(f"checkpoint_*_{update}.pt"), stage / LAST)


def _without_spaces(folder: Path, name: Path) -> Path:
    """Version 0.1 kept the spaces of a system's name, so a file that is there keeps them too."""
    if (folder / name).exists():
        return folder / name
    return folder / re.sub(r" *\+ *", "+", str(name)).replace(" ", "-")


def _key(*settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]
