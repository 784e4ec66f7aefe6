"""From the data folder to the new weights, against the reference and Adagrad's formula."""

import pytest
import torch
from fairseq.data.data_utils import load_indexed_dataset

import reference
from commands import train
from fairseq_cbsum import TrainedModel
from tiny import assert_equal_enough

RATE, ACCUMULATOR = 0.15, 0.1


def texts(data, side):
    return [ids.tolist() for ids in load_indexed_dataset(f"{data}/valid.article-summary.{side}")]


def test_an_update_is_the_clipped_adagrad_step_on_the_references_gradient(data, tmp_path):
    clip = 0.05
    flags = f"--optimizer cbsum_adagrad --clip-norm {clip} --dropout 0 --gamma 2/3 --coverage"
    flags += " --train-subset valid --batch-size 16 --max-update 1 --disable-validation"
    train(data, tmp_path / "before", f"{flags} --lr 0").succeeded()
    (logged,) = train(data, tmp_path / "after", f"{flags} --lr {RATE}").succeeded().logged("train")

    model = TrainedModel.load(tmp_path / "before").network.double().requires_grad_()
    articles = [ids[:-1] for ids in texts(data, "article")]
    reference.loss(model, articles, texts(data, "summary"), gamma=2 / 3).backward()
    norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm().item()
    assert clip < norm == pytest.approx(logged["gnorm"], abs=1e-3)

    after = TrainedModel.load(tmp_path / "after").network.state_dict()
    for name, weight in model.named_parameters():
        gradient = weight.grad * clip / norm
        step = RATE * gradient / (ACCUMULATOR + gradient**2).sqrt()
        assert_equal_enough(weight.detach() - after[name], step, name)
