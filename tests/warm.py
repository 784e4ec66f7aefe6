"""What the process that forks fairseq's commands does once, so that no command has to.

It does not import this package, so `--user-dir` still does its real work.
"""

from contextlib import ExitStack
from importlib import import_module
from unittest import mock

# It sets up the log, which has to be done before fairseq is imported.
import fairseq_cli.train  # noqa: F401

# isort: split
import fairseq.dataclass.utils
import omegaconf
from fairseq import options
from omegaconf import DictConfig, ListConfig, Node, ValueNode

COMMANDS = ["generate", "interactive", "preprocess", "validate"]
LIBRARIES = ["torch._dynamo", "msgspec", "safetensors.torch", "sacremoses", "sentencex", "xopen"]
LIBRARIES += ["transformers.modeling_utils", "transformers.models.auto.tokenization_auto"]

hydras_compose = fairseq.dataclass.utils.compose


def twin(original):
    copy = object.__new__(type(original))
    vars(copy).update(vars(original))
    return copy


def copy_node(node, memo=None):
    """The node and all below it. omegaconf 2.0 would also copy all above it, again and again."""
    copy, metadata = twin(node), twin(node._metadata)
    metadata.flags, metadata.resolver_cache = dict(metadata.flags), metadata.resolver_cache.copy()
    vars(copy)["_metadata"] = metadata
    if isinstance(content := vars(node).get("_content"), dict | list):
        content = vars(copy)["_content"] = content.copy()
        for key in content if isinstance(content, dict) else range(len(content)):
            if isinstance(content[key], Node):
                content[key] = copy_node(content[key])
                vars(content[key])["_parent"] = copy
    return copy


def quick_compose(*arguments, **keywords):
    """hydra's, which takes most of a short command's time. Only inside it are copies quicker."""
    with ExitStack() as stack:
        for kind in (DictConfig, ListConfig, *ValueNode.__subclasses__()):
            stack.enter_context(mock.patch.object(kind, "__deepcopy__", copy_node))
        return hydras_compose(*arguments, **keywords)


def prepare():
    for name in (*LIBRARIES, *(f"fairseq_cli.{x}" for x in COMMANDS)):
        import_module(name)
    if omegaconf.__version__.startswith("2.0."):
        fairseq.dataclass.utils.compose = quick_compose
    # hydra's parser learns its grammar as it goes.
    flags = options.parse_args_and_arch(options.get_generation_parser(), ["data"])
    fairseq.dataclass.utils.convert_namespace_to_omegaconf(flags)


prepare()
