"""A command between its three forms: words, parsed values, and groups of options."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import typer

from trainers.errors import InputError, did_you_mean

T = TypeVar("T")
NOT_AS_JOBS = ("submit", "dashboard", "cluster")


@dataclass(frozen=True)
class Invocation:
    command: Any  # Typer's
    given: dict[str, Any]  # by the names of its parameters

    @classmethod
    def parse(cls, program: Any, words: Sequence[str]) -> Self:
        """`program` is Typer's group of all commands."""
        name, *rest = words[1:] if words[0] == "sketchray" and len(words) > 1 else words
        known = [command for command in program.commands if command not in NOT_AS_JOBS]
        if name not in known:
            raise InputError(f"{name!r} can't be a job. {did_you_mean(name, known)}")
        command = program.commands[name]
        try:
            return cls(command, command.make_context(name, rest).params)
        except typer.TyperException as error:
            reason = getattr(error, "format_message", error.__str__)()
            raise InputError(f"{reason} See `sketchray {name} --help`.") from None

    @property
    def name(self) -> str:
        return self.command.name

    def words(self) -> list[str]:
        """The reverse of `parse`."""
        arguments, options = [], []
        for parameter in self.command.params:
            value = self.given.get(parameter.name)
            if value is None or value == parameter.default:
                continue
            for each in value if isinstance(value, list | tuple) else [value]:
                text = f"{each:.12g}" if isinstance(each, float) else str(each)
                if parameter.param_type_name == "argument":
                    arguments.append(text)
                else:
                    options += [parameter.opts[0]] if each is True else [parameter.opts[0], text]
        if any(argument.startswith("-") for argument in arguments):
            return [self.name, *options, "--", *arguments]
        return [self.name, *arguments, *options]


def flat_parameters(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    """Its parameters, with each that is a dataclass replaced by that class's fields."""
    for parameter in inspect.signature(function).parameters.values():
        if isinstance(group := parameter.annotation, type) and dataclasses.is_dataclass(group):
            yield from flat_parameters(group)
        else:
            yield parameter


def grouped(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """The function's arguments, from the values of its `flat_parameters`."""
    return {
        name: group_from(parameter.annotation, given)
        if isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
        else given[name]
        for name, parameter in inspect.signature(function).parameters.items()
    }


def group_from(group: Callable[..., T], given: dict[str, Any]) -> T:
    return group(**grouped(group, given))
