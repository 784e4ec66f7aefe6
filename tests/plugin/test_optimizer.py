"""From the data folder to the new weights, against the reference and Adagrad's formula."""

import copy

import pytest
import torch
from fairseq.data.data_utils import load_indexed_dataset
from fairseq.optim import FP16Optimizer
from fairseq.optim.adam import FairseqAdam, FairseqAdamConfig
from omegaconf import OmegaConf

import reference
from commands import train
from fairseq_cbsum import TrainedModel
from fairseq_cbsum.plugin.optimizer import fuse_adam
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


def test_the_wrapper_for_16_bits_keeps_its_own_scaling():
    flags = OmegaConf.structured(FairseqAdamConfig(lr=[0.1], tpu=False))
    run = OmegaConf.create({"common": {"bf16": True, "fp16_scale_window": 1}})
    short, long = (torch.nn.Parameter(torch.ones(4, dtype=x)) for x in (torch.bfloat16, None))
    long.grad = torch.zeros(4)
    wrapper = FP16Optimizer(run, [short], FairseqAdam(flags, [long]), [long])
    fuse_adam(wrapper)
    wrapper.backward(short.sum())
    wrapper.multiply_grads(0.5)
    assert wrapper.clip_grad_norm(0) == pytest.approx(1)
