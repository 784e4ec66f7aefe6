"""fairseq's flags are checked before the first command starts, since it may take days."""

from collections.abc import Sequence

from fairseq import options

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.criterion import loss_settings
from fairseq_cbsum.plugin.generation_flags import generation_flags, search_settings
from fairseq_cbsum.plugin.rl_criterion import reinforcement_settings
from fairseq_cbsum.recipes.flags import Flags, flag_words
from fairseq_cbsum.recipes.stages import Stage


def check_stages(data: str, stages: Sequence[Stage]) -> None:
    for stage in stages:
        parser, words = options.get_training_parser(), [data, *flag_words(stage.flags)]
        try:
            flags, unknown = options.parse_args_and_arch(parser, words, parse_known=True)
        except FileNotFoundError as error:
            raise CbsumError(f"--user-dir {error}: no such folder") from None
        if unknown:
            raise CbsumError(f"fairseq-train has no flag {unknown[0]} in the {stage.name} stage")
        loss_settings(flags)
        if flags.criterion == "cbsum_rl":
            reinforcement_settings(flags)


def check_decoding(data: str, given: Flags) -> None:
    words = [data, "--task", "cbsum", *flag_words(given)]
    flags, unknown = options.parse_args_and_arch(
        options.get_generation_parser(), words, parse_known=True
    )
    if unknown:
        raise CbsumError(f"fairseq-generate has no flag {unknown[0]}")
    search_settings(generation_flags(flags))
