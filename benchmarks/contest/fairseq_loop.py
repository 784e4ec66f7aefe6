"""The stock ``fairseq-train``, held before each update. An update's time is the whole way round
its loop, with loading, logging and clipping."""

import sys
import time
from pathlib import Path
from typing import Any

from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main

from contest.connection import Connection, Message

PLUGIN = Path(__file__).parents[2] / "fairseq_cbsum"
RECIPE = (
    "--task cbsum --arch cbsum --coverage --weight-init scaled --clip-norm 2 "
    "--optimizer cbsum_adagrad --lr 0.15 --no-save --disable-validation --valid-subset train"
)


def main() -> None:
    connection = Connection()
    settings, train_step = connection.settings, Trainer.train_step
    findings: Message = {}

    def timed_rewards(self: Any, *arguments: Any) -> Any:
        start = time.perf_counter()
        found = type(self).rewards(self, *arguments)
        findings["reward_seconds"] = time.perf_counter() - start
        return found

    def held_step(trainer: Any, samples: list[Any]) -> Any:
        connection.turn(**findings)
        trainer.criterion.rewards = timed_rewards.__get__(trainer.criterion)
        log = train_step(trainer, samples)
        findings["words"] = sum(sample["ntokens"] for sample in samples)
        findings.update({name: log[name] for name in log if name.endswith("_length")})
        return log

    Trainer.train_step = held_step
    flags = f"{RECIPE} {settings['flags']} --distributed-world-size 1".split()
    flags += ["--cpu"] * (settings["device"] == "cpu")
    data = str(Path(settings["folder"], settings["data"]))
    flags += ["--user-dir", str(PLUGIN), "--save-dir", f"{data}-model"]
    sys.argv = ["fairseq-train", data, *flags]
    cli_main()


if __name__ == "__main__":
    main()
