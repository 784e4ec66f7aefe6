"""A program written against a release keeps working: each public name of it is still there.

`python tests/test_public_surface.py` prints today's names. A release adds its new ones to
`fixtures/released-names.txt`, from which no line is ever taken.
"""

import argparse
import inspect
from importlib import import_module
from pathlib import Path

import fairseq_cbsum
from fairseq_cbsum.cli.main import COMMANDS
from fairseq_cbsum.metrics.rouge import Rouge, RougeScores, Score

RELEASED = Path(__file__).parent / "fixtures/released-names.txt"


def parser_names(command, parser):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from parser_names(f"{command} {name}", inner)
        elif not isinstance(action, argparse._HelpAction):
            for flag in action.option_strings:
                yield f"{command} {flag}"
                yield from (f"{command} {flag} {choice}" for choice in action.choices or ())


def command_names():
    for name in COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"fairseq_cbsum.cli.{name.replace('-', '_')}").add_arguments(parser)
        yield from parser_names(f"cbsum {name}", parser)


def is_ours(component):
    return component.__module__.startswith("fairseq_cbsum.")


def plugin_names():
    """Without the flags that a component inherits from fairseq, which differ by its version."""
    from fairseq import models, registry, tasks

    import_module("fairseq_cbsum.plugin")
    kinds = {"task": tasks.TASK_DATACLASS_REGISTRY, "arch": models.MODEL_DATACLASS_REGISTRY}
    kinds |= {kind: entry["dataclass_registry"] for kind, entry in registry.REGISTRIES.items()}
    for kind, components in kinds.items():
        for name, flags in components.items():
            if is_ours(flags):
                yield f"fairseq --{kind} {name}"
                for base in filter(is_ours, flags.__mro__):
                    for field in inspect.get_annotations(base):
                        yield f"fairseq --{kind} {name} --{field.replace('_', '-')}"
    architectures = models.ARCH_MODEL_REGISTRY.items()
    yield from (f"fairseq --arch {name}" for name, model in architectures if is_ours(model))


def python_names():
    """An argument that can be given by position is named with its place."""
    yield from (f"fairseq_cbsum.{name}" for name in fairseq_cbsum.__all__)
    summarizer, model = fairseq_cbsum.Summarizer, fairseq_cbsum.CbsumModel
    functions = [summarizer.from_pretrained, summarizer.summarize, model.from_pretrained]
    for function in [*functions, Rouge, Rouge.score, Rouge.score_many, RougeScores, Score]:
        arguments = inspect.signature(function).parameters.values()
        for place, argument in enumerate(x for x in arguments if x.name != "self"):
            yield f"{function.__qualname__}({argument.name})"
            if argument.kind is argument.POSITIONAL_OR_KEYWORD:
                yield f"{function.__qualname__}({argument.name}) at {place}"


def public_names():
    return {*command_names(), *plugin_names(), *python_names()}


def test_every_released_name_is_still_there():
    released = set(RELEASED.read_text().splitlines())
    assert "cbsum summarize --model" in released
    assert not sorted(released - public_names())


if __name__ == "__main__":
    print(*sorted(public_names()), sep="\n")
