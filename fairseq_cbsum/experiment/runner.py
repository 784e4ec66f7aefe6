"""Carrying out a job, by the commands that a user would type."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis.curves import read_log
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.jobs import Job, Layout, Run, runs_of
from fairseq_cbsum.experiment.plan import TestSet
from fairseq_cbsum.experiment.records import read_record, write_record
from fairseq_cbsum.experiment.texts import write_texts
from fairseq_cbsum.recipes import progress
from fairseq_cbsum.recipes.flags import flag_words
from fairseq_cbsum.recipes.launch import run_fairseq
from fairseq_cbsum.recipes.run import USER_DIR

# Runs ``cbsum`` with these arguments, and returns its output or raises a ``CbsumError``.
Cbsum = Callable[[Sequence[str]], str]

_ROUGE = ("rouge1", "rouge2", "rougeL")


class Runner:
    def __init__(self, layout: Layout, cbsum: Cbsum) -> None:
        self._layout, self._plan, self._cbsum = layout, layout.plan, cbsum

    def missing(self, job: Job) -> list[tuple[Run, TestSet | None]]:
        """The records that are not there yet, or are of other settings or data."""
        wanted: list[tuple[Run, TestSet | None]] = [(x, None) for x in job.runs if x.system.train]
        tests = self._plan.tests.values()
        wanted += [
            (x, test) for test in tests for x in job.runs if x.system.has_summaries_for(test)
        ]
        layout = self._layout
        return [x for x in wanted if not read_record(layout.record(*x), layout.record_key(*x))]

    def training(self, run: Run) -> list[str]:
        """The arguments of ``cbsum``."""
        words = ["train", self._plan.data, *flag_words(run.system.train or {})]
        if source := self._layout.encoder_source(run):
            words += ["--fixed-encoder", str(self._layout.checkpoint(source))]
        return [*words, "--seed", str(run.seed), "--save-dir", str(self._layout.save_dir(run))]

    def run(self, job: Job, alone: bool) -> None:
        """A job that runs ``alone`` leaves the training of another job to that one."""
        if not (missing := self.missing(job)):
            print(f"[job {job.number}] is finished: {job.name}", file=sys.stderr)
            return
        print(f"[job {job.number}] {job.name}", file=sys.stderr)
        if any(self._lacks_model(run, test) for run, test in missing):
            if alone and self._untrained_source(job.runs[0]):
                raise CbsumError(
                    f"job {job.number} takes the encoder of job {job.after}; run that first"
                )
            self._train(job.runs[0])
        for run, test in missing:
            commands = [["cbsum", *self.training(run)]] if run.system.train else []
            found = self._evaluate(run, test, commands) if test else self._describe_training(run)
            shown = [
                shlex.join(x if x != USER_DIR else "fairseq_cbsum" for x in c) for c in commands
            ]
            path, key = self._layout.record(run, test), self._layout.record_key(run, test)
            write_record(path, key, shown, found)

    def report(self, test: TestSet) -> Path | None:
        """Write the page of the systems whose summaries are at hand, if any are."""
        layout, systems, options = self._layout, [], []
        for system in filter(lambda x: x.has_summaries_for(test), self._plan.systems.values()):
            runs = [run for run in runs_of(system) if layout.summaries(run, test).exists()]
            if runs:
                files = ",".join(str(layout.summaries(run, test)) for run in runs)
                systems.append(f"{system.name}={files}")
            if runs and system.train and (checkpoint := layout.checkpoint(runs[0])).exists():
                options += ["--model", f"{system.name}={checkpoint}"]
                options += ["--log", f"{system.name}={checkpoint.parent}"]
        if not systems:
            return None
        page = layout.work / "reports" / f"{self._plan.name}-{test.name}.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        options += ["--title", f"{self._plan.title}: {test.name}", "--output", str(page)]
        # METEOR is slow, and already in the tables.
        options += flag_words(test.score | {"--metrics": ["rouge"]})
        self._run(["report", *systems, *self._test_files(test), *options], [])
        return page

    def _train(self, run: Run) -> None:
        if source := self._untrained_source(run):
            self._train(source)
        self._run(self.training(run), [])

    def _is_trained(self, run: Run) -> bool:
        checkpoint = self._layout.checkpoint(run)
        return checkpoint.exists() and progress.has_ended(checkpoint.parent)

    def _untrained_source(self, run: Run) -> Run | None:
        source = self._layout.encoder_source(run)
        return source if source and not self._is_trained(source) else None

    def _lacks_model(self, run: Run, test: TestSet | None) -> bool:
        """Whether the record needs a model that is not there. Summaries may do without theirs."""
        if not run.system.train or self._is_trained(run):
            return False
        return (
            not test or "memory" in test.analyses or not self._layout.summaries(run, test).exists()
        )

    def _describe_training(self, run: Run) -> dict[str, Any]:
        """The pointer decoder's validation loss at the run's checkpoint, and the stage's curves."""
        checkpoint = self._layout.checkpoint(run)
        updates = progress.inspect(checkpoint).updates
        curves: dict[str, dict[str, Any]] = {}
        figures = {"updates": float(updates)}
        for measure, split, stretches in read_log("", str(checkpoint.parent / "train.log")).curves:
            points = dict(sorted({u: x for stretch in stretches for u, x in stretch}.items()))
            curves.setdefault(split, {})[measure] = {"at": [*points], "values": [*points.values()]}
            if (split, measure) == ("valid", "pointer_loss") and updates in points:
                figures["validation_loss"] = points[updates]
        return {"figures": figures, "curves": curves}

    def _evaluate(self, run: Run, test: TestSet, commands: list[list[str]]) -> dict[str, Any]:
        _, articles, _, references = files = self._test_files(test)
        summaries = str(self._summarize(run, test, commands))
        with tempfile.TemporaryDirectory() as folder:
            table = Path(folder, "scores.jsonl")
            score = ["score", summaries, references, *flag_words(test.score), "--json"]
            outputs = {"score": json.loads(self._run(score, commands, "--per-example", str(table)))}
            rows = [json.loads(line) for line in table.read_text(encoding="utf-8").splitlines()]
        figures = {x: outputs["score"][x]["f"] for x in _ROUGE if x in outputs["score"]}
        per_example = {x: [round(row[f"{x}_f"], 2) for row in rows] for x in figures}
        figures |= {x: value for x, value in outputs["score"].items() if x.startswith("meteor")}
        inputs = {
            "memory": run.system.train and [str(self._layout.checkpoint(run)), *files],
            "saliency": [summaries, "--references", references, *test.saliency_words],
            "repetition": [summaries],
            "abstraction": [summaries, "--articles", articles],
        }
        for kind in test.analyses:
            if words := inputs[kind]:
                outputs[kind] = json.loads(
                    self._run(["analyze", kind, *words, *test.field_words, "--json"], commands)
                )
                (found,) = outputs[kind]["systems"]
                figures |= {name: x["score"] for name, x in found.items() if isinstance(x, dict)}
        return {"figures": figures, "outputs": outputs, "per_example": per_example}

    def _summarize(self, run: Run, test: TestSet, commands: list[list[str]]) -> Path:
        path = self._layout.summaries(run, test)
        if run.system.files:
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        if run.system.lead:
            texts, count = str(self._layout.texts(test)), str(run.system.lead)
            self._run(["baseline", "lead", texts, "-n", count, "--output", str(path)], commands)
            return path
        command = ["fairseq-generate", test.data, "--user-dir", USER_DIR, "--task", "cbsum"]
        command += ["--path", str(self._layout.checkpoint(run)), "--gen-subset", test.split]
        command += flag_words({"--batch-size": ["32"], "--num-workers": ["0"]} | test.decode)
        commands.append(command)
        if not path.exists():
            print(shlex.join(command), file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory(".partial", ".", path.parent) as draft:
                run_fairseq(
                    [*command, "--results-path", draft], "decoding", path.with_suffix(".log")
                )
                os.replace(Path(draft, f"generate-{test.split}.txt"), path)
        return path

    def _test_files(self, test: TestSet) -> list[str]:
        if not (texts := self._layout.texts(test)).exists():
            write_texts(test.data, test.split, texts)
        return ["--articles", str(texts), "--references", test.references or str(texts)]

    def _run(self, words: list[str], commands: list[list[str]], *unrecorded: str) -> str:
        commands.append(["cbsum", *words])
        print(shlex.join(commands[-1]), file=sys.stderr, flush=True)
        return self._cbsum([*words, *unrecorded])
