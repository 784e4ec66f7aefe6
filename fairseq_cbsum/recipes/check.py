"""fairseq's flags are checked before the first command starts, since it may take days."""

import argparse
from collections.abc import Sequence

from fairseq import options

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.criterion import loss_settings
from fairseq_cbsum.plugin.generation_flags import generation_flags, search_settings
from fairseq_cbsum.plugin.rl_criterion import reinforcement_settings
from fairseq_cbsum.recipes.flags import FlagParser, Flags, flag_words
from fairseq_cbsum.recipes.stages import Stage


def check_stages(data: str, stages: Sequence[Stage]) -> None:
    """Refuse a flag of one of the ``stages`` with which training on ``data`` would fail."""
    for stage in stages:
        flags, unknown = _parse(options.get_training_parser(), data, stage.flags)
        if unknown:
            raise CbsumError(f"fairseq-train has no flag {unknown[0]} in the {stage.name} stage")
        loss_settings(flags)
        if stage.name == "rl":
            reinforcement_settings(flags)


def check_decoding(data: str, given: Flags) -> None:
    """Refuse one of the ``given`` flags with which ``fairseq-generate`` would fail on ``data``."""
    flags, unknown = _parse(options.get_generation_parser(), data, {"--task": ["cbsum"]} | given)
    if unknown:
        raise CbsumError(f"fairseq-generate has no flag {unknown[0]}")
    search_settings(generation_flags(flags))


def _parse(
    parser: argparse.ArgumentParser, data: str, given: Flags
) -> tuple[argparse.Namespace, list[str]]:
    parser.error = FlagParser().error  # type: ignore[method-assign]
    try:
        flags, unknown = options.parse_args_and_arch(parser, [data, *flag_words(given)], True)
    except FileNotFoundError as error:
        raise CbsumError(f"--user-dir {error}: no such folder") from None
    return flags, unknown
