"""From the data folder to the new weights, against the reference and Adagrad's formula."""

import copy

import pytest
import torch
from fairseq.data.data_utils import load_indexed_dataset
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from omegaconf import OmegaConf

import reference
from commands import train
from fairseq_cbsum import TrainedModel
from fairseq_cbsum.plugin.optimizer import AdagradFlags, CbsumAdagrad, fuse_adam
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


@pytest.mark.parametrize("decay", [0, 0.1])
def test_the_fused_step_is_that_of_fairseqs_adam(decay):
    torch.manual_seed(0)
    # A large epsilon shows where it is added.
    flags = FairseqAdamConfig(adam_eps=1e-2, weight_decay=decay, lr=[0.1], tpu=False)
    flags = OmegaConf.structured(flags)
    first = [torch.randn(7, 33), torch.randn(5)]
    plain, fused = ([torch.nn.Parameter(x.clone()) for x in first] for _ in range(2))
    optimizers = FairseqAdam(flags, plain), FairseqAdam(flags, fused)
    fuse_adam(optimizers[1])
    assert "step" in vars(optimizers[1].optimizer)
    assert type(optimizers[1]).__name__ == "FairseqAdam"
    assert optimizers[1].clip_grad_norm(1) == 0
    for step in range(6):
        for a, b in zip(plain, fused, strict=True):
            # The second weight sits out a step, and so has a count of its own.
            a.grad = None if step == 1 and a.dim() == 1 else torch.randn_like(a) / 10
            b.grad = copy.deepcopy(a.grad)
        for optimizer in optimizers:
            optimizer.multiply_grads(1 / (step + 1))
            # The scale also has to reach a step that follows no clipping.
            if step % 2:
                optimizer.clip_grad_norm(0.3)
            optimizer.step()
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(*(x.state_dict()["state"] for x in optimizers))


def test_a_subclass_keeps_its_own_clipping():
    clipping = {"clip_grad_norm": lambda self, max_norm: "own"}
    flags = FairseqAdamConfig(lr=[0.1], tpu=False), AdagradFlags(lr=[0.1])
    for kind, each in zip((FairseqAdam, CbsumAdagrad), flags, strict=True):
        weights = [torch.nn.Parameter(torch.ones(4))]
        optimizer = type("Own", (kind,), clipping)(OmegaConf.structured(each), weights)
        fuse_adam(optimizer)
        assert optimizer.clip_grad_norm(1) == "own"
