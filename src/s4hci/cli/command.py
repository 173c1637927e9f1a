"""What every command gets: shared groups of options, and errors as one line."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, NoReturn

import typer

from s4hci.errors import InputError
from s4hci.text import printable

BAD_INPUT = 2
INTERRUPTED = 130


def command(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer needs it: each parameter that is a dataclass is spread into its fields."""
    own = inspect.signature(function).parameters
    groups = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]

    @functools.wraps(function)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{member: values.pop(member) for member in members[name]})  # type: ignore[operator]
        try:
            function(**values)
        except BrokenPipeError:
            raise  # Typer ends quietly when the reader of its output has gone
        except (InputError, OSError) as error:
            _stop(f"Error: {error}", BAD_INPUT)
        except MemoryError:
            _stop("Error: The memory ran out; give fewer exposures, or a lower --memory.", BAD_INPUT)
        except KeyboardInterrupt:
            _stop("Interrupted. Nothing is left half-written.", INTERRUPTED)

    parameters = [
        member.replace(kind=member.KEYWORD_ONLY)
        for name, parameter in own.items()
        for member in members.get(name, {name: parameter}).values()
    ]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def _stop(message: str, status: int) -> NoReturn:
    typer.echo(printable(message), err=True)
    raise typer.Exit(status)
