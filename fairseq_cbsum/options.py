"""Options, each declared once: a dataclass field gives the flag, its help and its check."""

import argparse
import math
from collections.abc import Collection, Sequence
from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin, get_type_hints

from fairseq_cbsum.errors import CbsumError, check_bounds, check_choice

_Options = TypeVar("_Options")


def option(
    help_text: str,
    default: Any = None,
    *,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    **argument: Any,
) -> Any:
    """A dataclass field that is also a flag. Its annotation gives the flag's type and choices.

    Args:
        help_text: For ``--help`` and the API reference.
        default: ``dataclasses.MISSING`` makes the flag required.
        bounds: The least and the greatest value of a number.
        argument: Further keywords of ``add_argument``, such as ``metavar``. ``name`` replaces
            the flag's name, and makes the argument positional if it has no dashes.
    """
    metadata = {"help": help_text, "bounds": bounds, "argument": argument}
    return field(default=default, metadata=metadata)


def flag_name(name: str) -> str:
    """The flag of the field ``name``."""
    return "--" + name.replace("_", "-")


def add_options(parser: argparse._ActionsContainer, kind: Any, only: Collection[str] = ()) -> None:
    """Add a flag to ``parser`` for each option of the dataclass ``kind``, or ``only`` for those."""
    hints = get_type_hints(kind)
    for declared in fields(kind):
        if "argument" not in declared.metadata or (only and declared.name not in only):
            continue
        own = dict(declared.metadata["argument"])
        name = own.pop("name", flag_name(declared.name))
        argument = {"help": declared.metadata["help"]}
        if declared.default is not MISSING:
            argument["default"] = declared.default
        if name.startswith("-"):
            argument |= {"dest": declared.name, "required": declared.default is MISSING}
        if "action" not in own:
            argument |= _argument_for(hints[declared.name], declared.default)
        parser.add_argument(name, **argument | own)


def options_from(kind: type[_Options], args: argparse.Namespace, **others: Any) -> _Options:
    """The dataclass ``kind`` with those of its fields that ``args`` or the ``others`` have."""
    names = get_type_hints(kind).keys() & vars(args).keys()
    return kind(**{name: getattr(args, name) for name in names} | others)


def check_options(options: Any) -> None:
    """Refuse a value of the dataclass ``options`` that is not of its type, range or choices."""
    hints = get_type_hints(type(options))
    for declared in fields(options):
        value = getattr(options, declared.name)
        if "bounds" not in declared.metadata or (value is None and declared.default is None):
            continue
        name = declared.metadata["argument"].get("name", flag_name(declared.name))
        choices, kind = _choices(hints[declared.name]), _without_none(hints[declared.name])
        if choices:
            check_choice(name, value, choices)
        elif kind is bool and value not in (True, False):
            raise CbsumError(f"{name} must be True or False, but is {value!r}")
        elif kind is int and not isinstance(value, Integral):
            raise CbsumError(f"{name} must be a whole number, but is {value!r}")
        elif kind in (int, float):
            check_bounds(name, value, *declared.metadata["bounds"])


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The flags that choose a trained model."""

    model: str | None = option(
        "an exported model, a checkpoint, a training's --save-dir, or OWNER/NAME on the hub "
        "(default: the small model of English news that comes with the package)",
        metavar="PATH",
    )
    user_dir: str | None = option("your own code, for a model with parts from it", metavar="DIR")
    device: str | None = option("such as cpu or cuda:1 (default: a GPU if there is one)")

    def __post_init__(self) -> None:
        check_options(self)
        if self.model == "":
            raise CbsumError("--model is empty; leave it out for the package's own model")


class FlagParser(argparse.ArgumentParser):
    """Parses flags that come from a file or a program: it raises where argparse would exit."""

    def __init__(self) -> None:
        super().__init__(add_help=False)

    def error(self, message: str) -> NoReturn:
        raise CbsumError(message)


def _argument_for(hint: Any, default: Any) -> dict[str, Any]:
    choices, kind = _choices(hint), _without_none(hint)
    if choices:
        return {"choices": choices}
    if kind is bool:
        return {"action": "store_true" if default is False else argparse.BooleanOptionalAction}
    if get_origin(kind) is Sequence:
        return {"nargs": "+", "type": get_args(kind)[0]}
    return {"type": kind, "metavar": "N"} if kind in (int, float) else {}


def _without_none(hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return next(kind for kind in get_args(hint) if kind is not NoneType)
    return hint


def _choices(hint: Any) -> list[str]:
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    if get_origin(hint) is Union:
        return [choice for kind in get_args(hint) for choice in _choices(kind)]
    return []
