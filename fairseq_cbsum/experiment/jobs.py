"""A plan's jobs, where their files go, and the keys by which their results are known again."""

import functools
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.data.fingerprint import fingerprint, training_fingerprint
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.experiment.plan import FILE_FLAGS, Plan, System, TestSet
from fairseq_cbsum.recipes.flags import Flags
from fairseq_cbsum.recipes.progress import FREE_FLAGS
from fairseq_cbsum.recipes.stages import HANDS_ON


class Run(NamedTuple):
    """A system with one of its seeds, or with None if it is not trained."""

    system: System
    seed: int | None

    @property
    def name(self) -> str:
        return self.system.name + ("" if self.seed is None else f", seed {self.seed}")

    @property
    def folder(self) -> Path:
        return Path(self.system.name, "" if self.seed is None else f"seed-{self.seed}")


def runs_of(system: System) -> list[Run]:
    return [Run(system, seed) for seed in system.seeds] or [Run(system, None)]


@dataclass
class Job:
    """The runs that one training serves, or else all those that need none."""

    number: int
    runs: list[Run] = field(default_factory=list)
    after: int | None = None  # the job whose encoder it takes

    @property
    def name(self) -> str:
        seed = self.runs[0].seed
        names = ", ".join(run.system.name for run in self.runs)
        return names if seed is None else f"{names} (seed {seed})"


class Layout:
    """Models and summaries go under ``work``. What the tables need goes under ``results``.

    Names hold a key of the settings and data, so a run never replaces the files of another.
    """

    def __init__(self, plan: Plan, work: Path, results: Path) -> None:
        self.plan, self.work, self.results = plan, work, results
        self._fingerprint = functools.cache(lambda *paths: fingerprint(map(Path, paths)))

    def jobs(self) -> list[Job]:
        jobs: dict[str | None, Job] = {}
        runs = [run for system in self.plan.systems.values() for run in runs_of(system)]
        # Seed by seed, so that the first jobs already give whole tables.
        for run in sorted(runs, key=lambda run: -1 if run.seed is None else run.seed):
            key = None if run.seed is None else self.training_key(run)
            job = jobs.setdefault(key, Job(len(jobs) + 1))
            job.runs.append(run)
            if source := self.encoder_source(run):
                job.after = jobs[self.training_key(source)].number
        return list(jobs.values())

    def encoder_source(self, run: Run) -> Run | None:
        name = run.system.fixed_encoder
        return Run(self.plan.systems[name], run.seed) if name else None

    def save_dir(self, run: Run) -> Path:
        return self.work / "models" / f"seed-{run.seed}-{self.training_key(run)[:10]}"

    def checkpoint(self, run: Run) -> Path:
        return self.save_dir(run) / run.system.stage / HANDS_ON[run.system.stage]

    def summaries(self, run: Run, test: TestSet) -> Path:
        if run.system.files:
            return Path(run.system.files[test.name])
        name = f"{test.name}-{self._summaries_key(run, test)[:10]}.txt"
        return self.work / "summaries" / run.folder / name

    def texts(self, test: TestSet) -> Path:
        """The test set's articles and references, as they are in its data folder."""
        return self.work / "texts" / f"{test.split}-{self._texts_key(test)[:10]}.jsonl"

    def record(self, run: Run, test: TestSet | None) -> Path:
        """The result on ``test``, or of the training."""
        name = f"on-{test.name}" if test else "training"
        return self.results / run.folder / f"{name}-{self.record_key(run, test)[:10]}.json"

    def record_key(self, run: Run, test: TestSet | None) -> str:
        if test is None:
            return self._model_key(run)
        saliency = self._by_content(test.saliency)
        references = test.references and self._fingerprint(test.references)
        summaries = self._summaries_key(run, test)
        return _key(summaries, references, test.score, test.analyses, saliency)

    def training_key(self, run: Run) -> str:
        flags = {k: v for k, v in (run.system.train or {}).items() if not k.startswith(_FREE)}
        source = self.encoder_source(run)
        return _key(
            self._training_data,
            self._by_content(flags),
            run.seed,
            source and self._model_key(source),
        )

    def _by_content(self, flags: Flags) -> Flags:
        return flags | {x: [self._fingerprint(*flags[x])] for x in FILE_FLAGS if x in flags}

    def _model_key(self, run: Run) -> str:
        return _key(self.training_key(run), run.system.stage)

    def _summaries_key(self, run: Run, test: TestSet) -> str:
        system, texts = run.system, self._texts_key(test)
        if system.train:
            return _key(texts, self._model_key(run), test.decode)
        return _key(texts, system.lead, system.files and self._fingerprint(system.files[test.name]))

    def _texts_key(self, test: TestSet) -> str:
        folder = DataFolder(test.data)
        folder.require_split(test.split)
        files = sorted(x for x in folder.path.iterdir() if x.name.startswith(f"{test.split}."))
        return str(self._fingerprint(folder.dictionary, *files))

    @functools.cached_property
    def _training_data(self) -> str:
        return training_fingerprint([self.plan.data])


_FREE = (*FREE_FLAGS, "--processes")


def _key(*settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32]
