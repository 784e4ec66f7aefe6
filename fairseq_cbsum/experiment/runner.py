"""Checking jobs and carrying them out. A record names the commands that would do the same.

torch and fairseq are imported only by the steps that need a model.
"""

import logging
import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_cbsum import checkpoints
from fairseq_cbsum.adapt import AdaptOptions, adapt
from fairseq_cbsum.analysis import analyze
from fairseq_cbsum.analysis.report import read_log
from fairseq_cbsum.checkpoints import metadata
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, at_place, file_errors
from fairseq_cbsum.experiment import records
from fairseq_cbsum.experiment.jobs import Job, Run, Step, Workspace
from fairseq_cbsum.experiment.plan import Plan, TestSet, parse_summarize
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.output import scratch_folder
from fairseq_cbsum.io.pairs import Pair, read_articles
from fairseq_cbsum.metrics import Seeds, Settings, score
from fairseq_cbsum.metrics.corpus import pair_up, read_corpus
from fairseq_cbsum.metrics.metric import is_own
from fairseq_cbsum.summarize import lead_sentences
from fairseq_cbsum.text import json_line
from fairseq_cbsum.text.tokenizer import Tokenizer
from fairseq_cbsum.train import Flags
from fairseq_cbsum.train.stages import USER_DIR, fairseq_command, run_fairseq
from fairseq_cbsum.train.training import CheckpointInfo, StageFolder, Training

logger = logging.getLogger(__name__)


def run_job(job: Job, alone: bool) -> None:
    """Write the records that ``job`` lacks. If it runs ``alone``, it trains for no other job."""
    steps, first = job.missing(), job.runs[0]
    logger.info("[job %d] %s%s", job.number, "" if steps else "is finished: ", job.name)
    if any(map(_lacks_model, steps)):
        if alone and first.source and not _is_trained(first.source):
            raise CbsumError(f"job {job.number} needs the model of job {job.after}; run that first")
        _train(first)
    for step in steps:
        run, test = step.run, step.test
        run.space.require_same_code()
        commands = [run.command()] if run.system.makes_model else []
        if test and not run.system.files:
            commands.append(_summarize(run, test, step.summaries))
        found = _evaluate(run, test, str(step.summaries), commands) if test else _curves(run)
        shown = [["fairseq_cbsum" if x == USER_DIR else x for x in words] for words in commands]
        records.write_record(step.path, step.key, [*map(shlex.join, shown)], found)


def _announce(command: list[str]) -> list[str]:
    logger.info(shlex.join(command))
    return command


def _is_trained(run: Run) -> bool:
    model = run.checkpoint
    return model.exists() and (bool(run.system.adapt) or StageFolder(model.parent).has_ended())


def _lacks_model(step: Step) -> bool:
    """Whether the step needs a model that is not there. Summaries may do without theirs."""
    if not step.run.system.makes_model or _is_trained(step.run):
        return False
    return not step.test or "memory" in step.test.analyses or not step.summaries.exists()


def _train(run: Run) -> None:
    if run.source and not _is_trained(run.source):
        _train(run.source)
    run.space.require_same_code()
    _announce(run.command())
    system = run.system
    if system.adapt:
        options = AdaptOptions(str(run.save_dir), seed=run.seed or 0, gamma=system.gamma or "0")
        adapt([system.adapt], options)
        return
    # These trainings differ from this one only in the code of RL.
    for other in sorted(run.save_dir.parent.glob(f"seed-{run.seed}-{run.training_key[:10]}*")):
        _copy_stages_before_rl(other, run.save_dir)
    training = Training(run.training)
    training.log_notes()
    if not training.run():
        cure = "run the plan again to go on"
        raise CbsumError(f"--stop-time-hours stopped the training of {system.name}; {cure}")


def _copy_stages_before_rl(source: Path, save_dir: Path) -> None:
    stages = [source / name for name in ("xe", "coverage") if (source / name).exists()]
    if stages and not save_dir.exists() and all(StageFolder(x).has_ended() for x in stages):
        with file_errors(save_dir), scratch_folder(save_dir) as folder:
            for stage in stages:
                shutil.copytree(stage, folder / save_dir.name / stage.name)
            (folder / save_dir.name).rename(save_dir)


def _curves(run: Run) -> dict[str, Any]:
    """The record of a training: the validation loss at the run's checkpoint, and the curves."""
    path, updates, *_ = CheckpointInfo.read(run.checkpoint)
    if run.system.update and updates > run.system.update:
        raise CbsumError(
            f"{path.parent} has no checkpoint of update {run.system.update}, and fairseq "
            "numbers none where an epoch ends; choose another update"
        )
    curves: dict[str, dict[str, Any]] = {}
    figures = {"updates": float(updates)}
    logged, figure = "pointer_loss", "validation_loss"
    if run.training.is_fairseq_model:
        logged, figure = "nll_loss", "validation_bits"
    for measure, split, stretches in read_log("", str(StageFolder(path.parent).log)).curves:
        values = {point.update: point.value for stretch in stretches for point in stretch}
        points = dict(sorted(values.items()))
        curves.setdefault(split, {})[measure] = {"at": [*points], "values": [*points.values()]}
        if split == "valid" and measure == logged and updates in points:
            figures[figure] = points[updates]
    return {"figures": figures, "curves": curves}


def _summarize(run: Run, test: TestSet, path: Path) -> list[str]:
    """Write the summaries to ``path`` unless they are there, and return the command for that."""
    system, flags = run.system, run.system.decoding(test)
    if system.lead:
        articles = run.space.texts(test)
        command = ["cbsum", "baseline", "lead", articles, "-n", str(system.lead)]
        command += ["--output", str(path)]
    elif system.summarize is not None:
        articles = test.articles or run.space.texts(test)
        command = ["cbsum", "summarize", articles, "--model", str(run.checkpoint)]
        command += [*flags.words(), "--jsonl"]
    else:
        own = {"--path": [str(run.checkpoint)], "--gen-subset": [test.split]}
        own |= {"--batch-size": ["32"], "--num-workers": ["0"]}
        command = fairseq_command("generate", test.data, _task_flags(run) | own | flags)
    if path.exists():
        return command
    _announce(command)
    if command[0] == "fairseq-generate":
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path) as folder:
            log = path.with_suffix(".log")
            run_fairseq([*command, "--results-path", str(folder)], "decoding", log)
            os.replace(folder / f"generate-{test.split}.txt", path)
        return command
    pairs = read_articles(articles, ReadOptions())
    if system.lead:
        summaries = ["\n".join(lead) for lead in lead_sentences(pairs, system.lead)]
    else:
        summaries = _summaries_of_text(run, test, pairs)
    # Without ids: those of the articles may be others than those of the references.
    records.write_lines(path, (json_line({"summary": text}) for text in summaries))
    return command


def _summaries_of_text(run: Run, test: TestSet, pairs: Sequence[Pair]) -> list[str]:
    """Tokenised if the references are the data folder's, as the other models' summaries are."""
    from fairseq_cbsum.summarize.summarizer import summarize_texts

    options, device, user_dir = parse_summarize(run.system.decoding(test))
    model = checkpoints.load(run.checkpoint, device, user_dir=user_dir)
    found = summarize_texts(model, (pair.paragraphs or pair.article for pair in pairs), options)
    summaries = ["\n".join(summary.sentences) for summary in found]
    settings = DataFolder(test.data).text_settings
    if test.references or not settings:
        return summaries
    tokenizer = Tokenizer(settings, pretokenized=False)
    return [" ".join(tokenizer.summary_words(text)) for text in summaries]


def _task_flags(run: Run) -> Flags:
    """The flags that tell ``fairseq-generate`` the task and the code of ``run``."""
    from fairseq_cbsum.checkpoints.checkpoint import is_ours, load_safely

    if run.system.training:
        return Training(run.training).stages[run.system.stage].task_flags
    task = "cbsum" if is_ours(load_safely(str(run.checkpoint))) else metadata.FAIRSEQ_TASK
    return Flags.parse(f"--task {task}")


def _evaluate(run: Run, test: TestSet, summaries: str, commands: list[list[str]]) -> dict[str, Any]:
    """The record of ``run`` on ``test``. What would give its parts is added to ``commands``."""
    articles, metrics = run.space.texts(test), test.settings.load_metrics()
    references = test.references or articles
    settings, words = test.settings, test.score.words()
    texts: str | list[str] = articles
    if any(metric.needs_raw_text for metric in metrics):
        raw_articles = test.articles or articles
        settings = replace(settings, detokenize=settings.detokenize is not False)
        words = ["--detokenize", *words, "--articles", raw_articles]
        # Without ids: those of the articles may be others than those of the references.
        texts = list(read_corpus(None, Settings(), raw_articles).files[0].texts())
    elif any(metric.needs_articles for metric in metrics):
        words += ["--articles", articles]
    commands.append(_announce(["cbsum", "score", summaries, references, *words, "--json"]))
    scores = score(summaries, references, settings, articles=texts)
    outputs = {"score": scores.to_dict()}
    figures, per_example = {}, {}
    measures = {name: x for metric in metrics for name, x in metric.measures.items()}
    for name in measures:
        figures[name] = outputs["score"][name]
        if is_own(name):
            per_example[name] = [float(f"{x:.6g}") for x in scores.per_example[name]]
        elif f"{name}_f" in scores.per_example:
            figures[name] = figures[name]["f"]
            per_example[name] = [round(x, 2) for x in scores.per_example[f"{name}_f"].tolist()]

    for kind, (_, words, settings, options) in test.analyses.items():
        if kind == "memory" and not run.system.has_model:
            continue
        path = str(run.checkpoint) if kind == "memory" else summaries
        command = ["cbsum", "analyze", kind, path]
        if kind in ("memory", "abstraction"):
            command += ["--articles", articles]
        if kind != "repetition":
            command += ["--references", references]
        commands.append(_announce([*command, *words, "--json"]))
        options = replace(options, user_dir=run.system.user_dir)
        found = analyze(kind, {path: Seeds(path)}, articles, references, settings, options)
        outputs[kind] = found.to_dict()
        figures |= {name: x.to_dict()["score"] for name, x in found.results[path].items()}
        if kind == "repetition":
            per_example |= {k: x.round(2).tolist() for k, x in found.per_example(path).items()}
    return {
        "figures": figures,
        "lower_is_better": [name for name, x in measures.items() if x.best == "lowest"],
        "outputs": outputs,
        "per_example": per_example,
    }


def check_jobs(space: Workspace, jobs: Sequence[Job], import_code: bool) -> None:
    """Refuse a fault at once, and not after the days that earlier ``jobs`` may take.

    Without ``import_code``, the flags that depend on the plan's code are not checked.
    """
    plan, steps = space.plan, [step for job in jobs for step in job.missing()]
    trains = any(step.run.system.makes_model for step in steps)
    for name, test in plan.tests.items():
        with at_place(f"{plan.path}: tests.{name}"):
            _check_files(plan, test)
            if not any(step.test is test for step in steps):
                continue
            test.settings.check_programs()
            if import_code:
                for metric in test.settings.load_metrics():
                    # Such a metric runs a model, which may have to be downloaded.
                    if metric.needs_raw_text:
                        metric.load(test.references or space.texts(test))
                if trains:
                    test.metric_code.try_functions("metric")
    if not import_code:
        with at_place(plan.path):
            space.code([job for job in jobs if job.missing()]).require_modules()
    # A trained system's seeds have the same flags, but existing models are all different.
    runs = {(x.run.system.name, x.run.system.model and x.run.seed): x.run for x in steps}
    for run in runs.values():
        if run.system.has_model and (import_code or not run.system.rl_code.names):
            tests = list(plan.tests.values())
            if not import_code:
                tests = [test for test in tests if not run.system.decoding_code(test).names]
            _check_run(run, tests)


def _check_run(run: Run, tests: Sequence[TestSet]) -> None:
    from fairseq_cbsum.plugin.checks import check_decoding, parse_decoding
    from fairseq_cbsum.summarize import summarizer

    path, system = run.space.plan.path, run.system
    place = f"{path}: systems.{system.name}"
    with at_place(place):
        if system.model:
            _check_model(run.checkpoint, tests if system.summarize is None else ())
        if system.update:
            flags = Training(run.training).stages[system.stage].flags
            interval = int(flags["--save-interval-updates"][0])
            if not interval or system.update % interval:
                problem = f"--save-interval-updates is {interval}"
                raise CbsumError(f"update is {system.update}, but {problem}")
        task = _task_flags(run) if system.summarize is None else None
    for test in tests:
        with at_place(f"{place}.decode" if system.decode else f"{path}: tests.{test.name}"):
            if task is None:
                summarizer.check(parse_summarize(system.decoding(test))[0])
                continue
            parsed, unknown = parse_decoding([test.data, *(task | system.decoding(test)).words()])
            if unknown:
                raise CbsumError(f"fairseq-generate has no flag {unknown[0]}")
            check_decoding(parsed)


def _check_model(model: Path, tests: Sequence[TestSet]) -> None:
    """Refuse a ``model`` that cannot be read, or that lacks the vocabulary of the ``tests``."""
    from fairseq_cbsum.checkpoints.checkpoint import is_ours

    path, checkpoint = checkpoints.find_model(model)
    if checkpoint is None:
        metadata.export_metadata(path)
    elif is_ours(checkpoint):
        flags = checkpoint["cfg"]["model"]
        size, wanted = flags["vocab_size"], metadata.DataStamp.of(flags, str(path)).fingerprint
        for test in tests:
            words = _dictionary(test.data)
            if words.size() < size or words.fingerprint(size) != wanted:
                raise CbsumError(
                    f"{model} has another vocabulary than {test.data}; with "
                    '`summarize = ""` it reads the articles as text'
                )


def _check_files(plan: Plan, test: TestSet) -> None:
    articles, summaries = DataFolder(test.data).open_split(test.split)
    if summaries is None:
        raise CbsumError(f"the {test.split} split of {test.data} has no summaries")
    # A model's vocabulary is not known before its training, but no recipe takes under 50 words.
    if len({tuple(_dictionary(data).first(50).words) for data in {test.data, plan.data}}) > 1:
        raise CbsumError(
            f"{test.data} has another vocabulary than the training data; "
            f"make it with `cbsum preprocess --vocab {plan.data}`"
        )
    settings = replace(test.settings, ignore_empty_reference=False)
    paths = [path for x in plan.systems.values() for path in (x.files or {}).get(test.name, ())]
    given = [read_corpus({path: path}, settings).runs[0] for path in paths]
    references = raw = None
    if test.references:
        references = read_corpus(None, settings, references=test.references).references
    if test.articles:
        raw = read_corpus(None, Settings(), articles=test.articles).articles
    for file in filter(None, (references, raw, *given)):
        # Blank lines may end a text file.
        if len(file.examples) < len(articles) or any(map(any, file.examples[len(articles) :])):
            raise CbsumError(
                f"the {test.split} split of {test.data} has {len(articles):,} summaries and "
                f"{file.path} has {len(file.examples):,}"
            )
    for file in given:
        ids = list(map(str, file.ids or ()))
        # Ids that only count the examples say no more than their order does.
        counts = [[str(n) for n in range(first, first + len(ids))] for first in (0, 1)]
        if ids not in counts and file.format != "fairseq" and not (references and references.ids):
            raise CbsumError(
                f"{file.path} has ids, but the references have none to pair them with; set "
                "`references` to a file with the ids, or remove them if the order is the split's"
            )
    if references:
        pair_up([references], given)
    if "saliency" in test.analyses and test.analyses["saliency"].options.squad:
        from fairseq_cbsum.analysis.tagger import read_squad

        read_squad(test.analyses["saliency"].options.squad)


def _dictionary(data: str) -> WordList:
    return WordList.read(DataFolder(data).dictionary)
