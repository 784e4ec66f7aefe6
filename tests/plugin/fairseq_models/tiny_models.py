"""Tiny models of fairseq's own families, and how to train them."""

import functools
import shlex

import torch

from commands import USER_DIR, fairseq

_TRANSFORMER = (
    "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 16 --decoder-embed-dim 16 "
    "--encoder-ffn-embed-dim 24 --decoder-ffn-embed-dim 24 --encoder-attention-heads 2 "
    "--decoder-attention-heads 2"
)
MODELS = {
    "transformer": f"--arch transformer_iwslt_de_en {_TRANSFORMER}",
    "bart": f"--arch bart_base {_TRANSFORMER}",
    "lstm": "--arch lstm --encoder-bidirectional --encoder-layers 2 --decoder-layers 2 "
    "--encoder-embed-dim 10 --encoder-hidden-size 7 --decoder-embed-dim 12 "
    "--decoder-hidden-size 16 --decoder-out-embed-dim 16",
}
POINTER = f"--arch transformer_pointer_generator {_TRANSFORMER}"
EVERY_MODEL = MODELS | {"pointer": f"{POINTER} --share-all-embeddings --source-position-markers 20"}
COMMON = (
    "--optimizer adam --lr 1e-2 --batch-size 8 --log-format json --log-interval 1 --num-workers 0 "
    "--no-epoch-checkpoints --label-smoothing 0.1 --criterion label_smoothed_cross_entropy"
)
ADDED = f"--user-dir {USER_DIR} --criterion closed_book --gamma 2/3 --closed-book-dim 12"


def train(data, folder, flags, family="transformer", run=fairseq):
    return run("train", f"{data} {EVERY_MODEL[family]} {COMMON} --save-dir {folder} {flags}")


def load(folder):
    from fairseq_cbsum.checkpoints.checkpoint import load_safely

    return load_safely(str(folder / "checkpoint_last.pt"))


def weights(folder, part="model"):
    """Without those that a Transformer of fairseq keeps but never trains, or even fills."""
    unused = ("_float_tensor", "_weight", "_bias")
    return {name: x for name, x in load(folder)[part].items() if not name.endswith(unused)}


@functools.cache
def built(data, family):
    """A task, model and criterion without dropout, as fairseq-train makes them."""
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    from fairseq_cbsum.plugin.fairseq_models import register_pointer_generator

    register_pointer_generator()
    flags = f"{data} {EVERY_MODEL[family]} --criterion closed_book --closed-book-dim 9 --gamma 1/4"
    args = options.parse_args_and_arch(options.get_training_parser(), shlex.split(flags))
    cfg = convert_namespace_to_omegaconf(args)
    task = tasks.setup_task(cfg.task)
    task.load_dataset("valid")
    torch.manual_seed(0)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    model.eval().training = True
    return task, model, criterion


def batch(task, rows):
    pairs = task.dataset("valid")
    return pairs.collater([pairs[row] for row in rows])
