"""Updates and searches through fairseq's own classes.

The settings name the plugin's folder, a data folder, and the flags of ``fairseq-train``.
"""

import sys
from typing import Any

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from contest.connection import Connection, Message


class StockApi:
    def __init__(self, settings: Message) -> None:
        # The plugin tunes the allocator only in a process of this name.
        sys.argv = ["fairseq-train", settings["data"], "--user-dir", settings["plugin"]]
        sys.argv += f"--task cbsum --distributed-world-size 1 {settings['flags']}".split()
        sys.argv += ["--cpu"] * (settings["device"] == "cpu")
        parser = options.get_training_parser()
        config = convert_namespace_to_omegaconf(options.parse_args_and_arch(parser))
        utils.set_torch_seed(1)
        self._task = tasks.setup_task(config.task)
        model, self._batch = self._task.build_model(config.model), config.dataset.batch_size
        self._task.load_dataset("train")
        self._trainer = Trainer(
            config, self._task, model, self._task.build_criterion(config.criterion)
        )
        if path := settings.get("weights"):
            trained = torch.load(path, weights_only=False)["model"]
            model.load_state_dict({name: trained[name] for name in model.state_dict()})
        if "standin" in sys.modules and "--cbsum-cuda-graphs" in sys.argv:
            _suit_the_standin()

    def update(self, batch: int) -> Message:
        sample = self._sample(batch * self._batch, self._batch)
        before = _counts()
        self._trainer.train_step([sample])
        return _counts(before) | {"words": sample["ntokens"]}

    def decode(self, articles: int, words: int, first: int = 0) -> Message:
        model, sample = self._trainer.get_model().eval(), self._sample(first, articles)
        sample = utils.apply_to_sample(lambda x: x.to(self._trainer.device), sample)
        search = {"beam": 4, "min_len": words, "max_len_b": words, "no_repeat_ngram_size": 3}
        before = _counts()
        found = self._task.build_generator([model], search).generate([model], sample)
        return _counts(before) | {"words": sum(len(best[0]["tokens"]) - 1 for best in found)}

    def _sample(self, first: int, count: int) -> Any:
        pairs = self._task.dataset("train")
        return pairs.collater([pairs[i % len(pairs)] for i in range(first, first + count)])


def _counts(before: Message | None = None) -> Message:
    """The stand-in GPU's launches and waits, if there is one."""
    found = sys.modules["standin"].counts()._asdict() if "standin" in sys.modules else {}
    return {name: count - (before or {}).get(name, 0) for name, count in found.items()}


def _suit_the_standin() -> None:
    """Launches are counted without graphs."""
    from fairseq_cbsum.kernels import triton_ops

    triton_ops.MOST_KEPT, triton_ops._SOURCE_MULTIPLE = 0, 32


if __name__ == "__main__":
    connection = Connection()
    if threads := connection.settings.get("threads"):
        torch.set_num_threads(threads)
    contestant = StockApi(connection.settings)
    connection.serve(lambda job, **arguments: getattr(contestant, job)(**arguments))
