"""A plan's flags for a model that reads text through ``cbsum summarize``, and no data folder."""

from fairseq_cbsum.config import flag_name
from fairseq_cbsum.errors import CbsumError, FlagParser
from fairseq_cbsum.io.lines import whole_number
from fairseq_cbsum.summarize.options import RANGES, Options
from fairseq_cbsum.train.flags import Flags, flag_words

# The flags of fairseq-generate that `cbsum summarize` has too, with their names there.
_EQUALS = {
    "--beam": "--beam",
    "--min-len": "--min-len",
    "--max-len-b": "--max-len",
    "--no-repeat-ngram-size": "--no-repeat-ngram-size",
    "--max-source-positions": "--max-source-positions",
    "--batch-size": "--batch-size",
    "--user-dir": "--user-dir",
}
# It never writes <unk>, and always joins subwords.
_HARMLESS = ("--unkpen", "--num-workers", "--max-tokens", "--cpu", "--post-process")


def with_decoding(own: Flags, decode: Flags) -> Flags:
    """A system's ``own`` flags, after the ``decode`` flags of ``fairseq-generate`` that apply."""
    # Choosing whole sentences involves no search.
    names = ("--batch-size", "--user-dir") if "--whole-sentences" in own else _EQUALS
    return {_EQUALS[name]: values for name, values in decode.items() if name in names} | own


def unused(decode: Flags) -> list[str]:
    """The other ``decode`` flags, if they could have changed a summary."""
    return [name for name in decode if name not in (*_EQUALS, *_HARMLESS)]


def check_summarize_flags(flags: Flags) -> None:
    """Refuse ``flags`` that are not about the search, the device or the model's code."""
    parser = FlagParser()
    parser.allow_abbrev = False
    parser.add_argument("--device")
    parser.add_argument("--user-dir")
    for name in Options._fields:
        if name in RANGES:
            parser.add_argument(flag_name(name), type=whole_number(*RANGES[name]))
        else:
            parser.add_argument(flag_name(name), flag_name(f"no_{name}"), action="store_true")
    _, unknown = parser.parse_known_args(flag_words(flags))
    if unknown:
        raise CbsumError(f"{unknown[0]} is none of the flags of the search in `cbsum summarize`")
