"""The shortcut that the tests' commands take changes none of their settings."""

import multiprocessing
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor

from commands import PLUGIN, TINY, TRAINING, start_server


def both_configs(words):
    from fairseq import options
    from fairseq.dataclass import utils
    from omegaconf import OmegaConf

    import warm

    sys.argv = ["fairseq-train", *words]
    found = []
    for compose in (utils.compose, warm.hydras_compose):
        utils.compose = compose
        flags = options.parse_args_and_arch(options.get_training_parser(), words)
        found.append(OmegaConf.to_container(utils.convert_namespace_to_omegaconf(flags)))
    return found


def test_the_quick_compose_gives_hydras_config():
    start_server()
    words = shlex.split(f"data {PLUGIN} {TINY} {TRAINING} --update-freq 2 --gamma 0.5")
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        quick, exact = pool.submit(both_configs, words).result()
    assert quick == exact
    assert (quick["criterion"]["gamma"], quick["optimization"]["update_freq"]) == ("0.5", [2])
