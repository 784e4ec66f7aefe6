"""A user's own architecture, task and criteria, through `cbsum experiment` and `cbsum train`."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from fairseq import criterions, models, tasks

from commands import TINY, cbsum, fairseq, load
from corpus_files import save
from fairseq_cbsum.experiment import Experiment
from fairseq_cbsum.plugin.model import ARCHITECTURES

CODE = """
from dataclasses import dataclass

from fairseq.criterions import register_criterion
from fairseq.tasks import register_task

from fairseq_cbsum import nn, plugin


class Decoder(nn.PointerDecoder):
    pass


@dataclass
class TaskFlags(plugin.TaskFlags):
    planned_mark: str = plugin.flag("a file to make when decoding", "unset")


@register_task("planned_task", dataclass=TaskFlags)
class Task(plugin.CbsumTask):
    def build_generator(self, *arguments, **options):
        open(self.cfg.planned_mark, "w").close()
        return super().build_generator(*arguments, **options)


@dataclass
class LossFlags(plugin.CrossEntropyFlags):
    planned_weight: float = plugin.flag("a flag that the RL criterion lacks", 0.0)


@register_criterion("planned_xe", dataclass=LossFlags)
class CrossEntropy(plugin.CbsumCrossEntropy):
    pass


@register_criterion("planned_rl", dataclass=plugin.ReinforcementFlags)
class Reinforcement(plugin.CbsumReinforcement):
    pass


@register_criterion("planned_loss", dataclass=LossFlags)
class Loss(plugin.CbsumCrossEntropy):
    def losses(self, summarizer, encoded, targets):
        found = super().losses(summarizer, encoded, targets)
        term = self.cfg.planned_weight * encoded.h.square().sum()
        return found._replace(total=found.total + term, parts=found.parts | {"planned_loss": term})


plugin.register_architecture("planned", base="cbsum_small", decoder=Decoder)
"""
TRAIN = (
    f"--recipe small {TINY} --updates 1 1 1 --user-dir planned_code --arch planned "
    "--task planned_task --planned-mark decoded --criterion planned_xe --planned-weight 2 "
    "--rl-args='--criterion planned_rl'"
)
PLAN = f"""
data = "data"
decode = "--beam 1 --max-len-b 5"
tests.test.analyses = ["memory"]
systems.own.train = "{TRAIN}"
"""


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    """The checks import the code into this process, where other tests list what is registered."""
    registries = [models.ARCH_MODEL_REGISTRY, tasks.TASK_DATACLASS_REGISTRY, ARCHITECTURES]
    with ExitStack() as stack:
        for registry in (*registries, criterions.CRITERION_DATACLASS_REGISTRY):
            stack.enter_context(patch.dict(registry))
        yield


def test_it_trains_decodes_and_summarizes(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(data)
    save(tmp_path, {"planned_code/__init__.py": CODE, "plan.toml": PLAN, "FILE": "It rained."})
    cbsum("experiment plan.toml").succeeded()
    Path("decoded").unlink()
    assert {"rougeL", "cosine"} <= Experiment("plan.toml").results().tests["test"][
        "own"
    ].figures.keys()
    (folder,) = Path("runs/models").iterdir()
    criteria = [load(folder / stage)["cfg"]["criterion"] for stage in ("xe", "coverage", "rl")]
    assert [x["_name"] for x in criteria] == ["planned_xe", "planned_xe", "planned_rl"]
    assert [x.get("planned_weight") for x in criteria] == [2, 2, None]

    printed = cbsum(f"train data {TRAIN} --seed 1 --save-dir {folder}").succeeded().err
    summarize, _, generate = printed.splitlines()[-3:]
    assert "--user-dir planned_code" in summarize
    cbsum(summarize.removeprefix("cbsum ")).succeeded()
    fairseq("generate", shlex.join(shlex.split(generate)[1:]), cwd=tmp_path).succeeded()
    assert Path("decoded").exists()
    wrong = (
        f"train data {TRAIN} --save-dir new --rl-args='--criterion planned_rl --planned-weight 1'"
    )
    assert "no flag --planned-weight in the rl stage" in cbsum(wrong).refusal()

    assert (
        "drop the loss"
        in cbsum(f"train data {TRAIN} --criterion planned_loss --save-dir new").refusal()
    )
    own_loss = (
        f"train data {TRAIN} --criterion planned_loss --rl-args= --no-coverage --save-dir new"
    )
    cbsum(own_loss).succeeded()
    steps = [x for x in Path("new/rl/train.log").read_text().splitlines() if "train_inner" in x]
    assert all(name in steps[0] for name in ("planned_loss", "rl_loss"))
    assert load("new/rl")["cfg"]["criterion"]["planned_weight"] == 2
    Path("planned_code/helper.py").write_text("BIAS = 1")
    assert "trained by other code" in cbsum(own_loss).refusal()
