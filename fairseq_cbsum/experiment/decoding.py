"""The command that writes a model's summaries for a test set."""

import json
import os
from pathlib import Path

from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.experiment.jobs import Layout, Run
from fairseq_cbsum.experiment.parts import TestSet
from fairseq_cbsum.experiment.records import write_lines
from fairseq_cbsum.io.output import scratch_folder
from fairseq_cbsum.text.characters import json_line
from fairseq_cbsum.text.tokenizer import Tokenizer
from fairseq_cbsum.train.check import checkpoint_task
from fairseq_cbsum.train.flags import Flags, flag_words
from fairseq_cbsum.train.launch import Notify, program, run_fairseq
from fairseq_cbsum.train.run import OWN_USER_DIR, Training


def task_flags(layout: Layout, run: Run) -> Flags:
    """The flags that tell ``fairseq-generate`` the task and the code of ``run`` in ``layout``."""
    if run.system.train:
        return Training(layout.training_options(run)).decoding_flags(run.system.stage)
    return checkpoint_task(str(layout.checkpoint(run)))


def decoding_command(layout: Layout, run: Run, test: TestSet) -> list[str]:
    """What a user would type for the summaries of ``run`` in ``layout`` on ``test``."""
    model, given = [str(layout.checkpoint(run))], run.system.decoding(test)
    if run.system.summarize is not None:
        articles = test.articles or layout.texts(test)
        return ["cbsum", "summarize", articles, *flag_words({"--model": model} | given), "--jsonl"]
    flags = OWN_USER_DIR | task_flags(layout, run) | {"--path": model, "--gen-subset": [test.split]}
    flags |= {"--batch-size": ["32"], "--num-workers": ["0"]} | given
    return ["fairseq-generate", test.data, *flag_words(flags)]


def decode(command: list[str], test: TestSet, path: Path, notify: Notify) -> None:
    """Run a ``command`` for ``test``, and tell ``notify``. ``path`` appears once it is whole."""
    log = path.with_suffix(".log")
    with scratch_folder(path) as folder:
        draft = folder / f"generate-{test.split}.txt"
        if command[0] == "fairseq-generate":
            run_fairseq([*command, "--results-path", str(folder)], "decoding", log, notify)
            os.replace(draft, path)
            return
        run_fairseq([*program(command), "--output", str(draft)], "decoding", log, notify)
        # Without their ids: the command numbers the articles, and the references may have others.
        summaries = [json.loads(line)["summary"] for line in draft.read_bytes().splitlines()]
    write_lines(path, (json_line({"summary": text}) for text in _like_references(summaries, test)))


def _like_references(summaries: list[str], test: TestSet) -> list[str]:
    """Tokenised if the references are the data folder's, as the other models' summaries are."""
    if test.references or not (settings := DataFolder(test.data).text_settings):
        return summaries
    tokenizer = Tokenizer(settings, pretokenized=False)
    return [" ".join(tokenizer.summary_words(text)) for text in summaries]
