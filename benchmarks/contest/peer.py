"""OpenNMT-py's copy-attention LSTM, through its own training and translation code."""

import json
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from onmt.bin import train, translate
from onmt.constants import CorpusTask
from onmt.inference_engine import InferenceEnginePY
from onmt.inputters.dynamic_iterator import build_dynamic_dataset_iter
from onmt.trainer import Trainer
from onmt.utils.parse import ArgumentParser

from contest.connection import Connection, Message

MODEL = (
    "-encoder_type brnn -decoder_type rnn -layers 1 -word_vec_size 128 -share_vocab "
    "-share_embeddings -global_attention mlp -copy_attn -reuse_copy_attn -copy_loss_by_seqlength "
    "-coverage_attn -lambda_coverage 1 -bridge -optim adagrad -learning_rate 0.15 "
    "-adagrad_accumulator_init 0.1 -max_grad_norm 2 -dropout 0 -seed 1 -num_workers 0"
)


def texts(settings: Message, field: str) -> list[str]:
    with open(f"{settings['data']}.jsonl") as lines:
        return [json.loads(line)[field] for line in lines]


def run_training(settings: Message, flags: str) -> None:
    """A bucket of one batch keeps the corpus's batches as they are."""
    folder, batch = Path(settings["folder"]), settings["batch"]
    paths = {f"path_{side}": str(folder / f"peer.{side}") for side in ("src", "tgt")}
    for path, field in zip(paths.values(), ("article", "summary"), strict=True):
        Path(path).write_text("".join(f"{text}\n" for text in texts(settings, field)))
    flags += f" {MODEL} -hidden_size {settings['width']} -batch_size {batch} -bucket_size {batch}"
    flags += f" -src_vocab_size {settings['vocabulary']} -tgt_vocab_size {settings['vocabulary']}"
    flags += " -gpu_ranks 0" * (settings["device"] == "cuda")
    sys.argv = ["onmt_train", *flags.split(), "-data", json.dumps({"corpus": paths})]
    sys.argv += ["-src_vocab", str(folder / "data/dict.article.txt")]
    sys.argv += ["-save_model", str(folder / f"peer-{settings['width']}")]
    train.main()


def serve_decoding(connection: Connection) -> None:
    settings = connection.settings
    # Its first weights are saved as they are, since the time does not depend on them.
    Trainer._gradient_accumulation = lambda *_: None
    run_training(settings, "-train_steps 1")
    # Its loader does not find a copy model's generator where its saver puts it.
    path = Path(settings["folder"], f"peer-{settings['width']}_step_1.pt")
    saved = torch.load(path)
    saved["model"] |= {f"generator.{name}": x for name, x in saved["generator"].items()}
    saved["generator"] = {}
    torch.save(saved, path)
    flags = f"-beam_size 4 -min_length {settings['words']} -max_length {settings['words']}"
    flags += " -max_length_ratio 0" + " -gpu 0" * (settings["device"] == "cuda")
    files = ["-model", str(path), "-src", "unused", "-output", f"{path}.out"]
    options = translate._get_parser().parse_args([*flags.split(), *files])
    ArgumentParser.validate_translate_opts(options)
    ArgumentParser._get_all_transform_translate(options)
    engine = InferenceEnginePY(options)

    def decode(articles: int, **_: Any) -> Message:
        options.batch_size = articles
        batches = build_dynamic_dataset_iter(
            options,
            engine.transforms_cls,
            engine.vocabs,
            copy=True,
            task=CorpusTask.INFER,
            src=texts(settings, "article")[:articles],
            device_id=engine.device_id,
        )
        return {"words": sum(len(best[0].split()) for best in engine._translate(batches)[1])}

    connection.serve(decode)


if __name__ == "__main__":
    # The peer gets the allocator's settings that the plugin gives to fairseq's commands.
    allocator = Path(__file__).parents[2] / "fairseq_cbsum/cores.py"
    runpy.run_path(str(allocator))["reuse_freed_memory"]()
    given = json.loads(sys.argv[1])
    if "updates" in given:
        run_training(given, f"-train_steps {given['updates']} -report_every 1 -keep_checkpoint 0")
    else:
        serve_decoding(Connection())
