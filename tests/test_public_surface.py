"""A program written against a release keeps working, and no name becomes public by accident.

`fixtures/released-names.txt` lists every public name, and no line is ever taken from it.
`PYTHONPATH=scripts python tests/test_public_surface.py` adds the new ones.
"""

import argparse
import inspect
from importlib import import_module
from pathlib import Path

from api_reference import entries, packages

from fairseq_cbsum.cli.main import COMMANDS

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


def arguments(value):
    """Those of a function or a class, unless they are fairseq's flags or Python's own."""
    from fairseq.dataclass import FairseqDataclass

    if inspect.isclass(value) and issubclass(value, FairseqDataclass | Exception):
        return []
    found = inspect.signature(value).parameters.values()
    return [x for x in found if x.name not in ("self", "cls", "_")]


def python_names():
    """An argument that can be given by position is named with its place."""
    for package in packages():
        yield from (f"{package.__name__}.{name}" for name in package.__all__)
        for name, value in entries(package):
            yield name
            for place, argument in enumerate(arguments(value)):
                yield f"{name}({argument.name})"
                if argument.kind is argument.POSITIONAL_OR_KEYWORD:
                    yield f"{name}({argument.name}) at {place}"


# They are gathered before any test runs, since some tests register architectures of their own.
PUBLIC = {*command_names(), *plugin_names(), *python_names()}
LISTED = set(RELEASED.read_text().splitlines())


def test_every_released_name_is_still_there():
    assert "cbsum summarize --model" in LISTED
    assert not sorted(LISTED - PUBLIC)


def test_every_public_name_is_listed():
    assert not sorted(PUBLIC - LISTED), __doc__


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{name}\n" for name in sorted(LISTED | PUBLIC)))
    print(*sorted(PUBLIC - LISTED), sep="\n")
