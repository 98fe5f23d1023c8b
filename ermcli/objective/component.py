"""What losses and penalties share: a name, a formula and checked parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from ermcli.errors import UsageError


@dataclass(frozen=True)
class Parameter:
    """A number given as `--name`. With no default of either kind it is required."""

    name: str
    help: str
    valid: Callable[[float], bool]
    requirement: str
    default: float | None = None
    per_spread: float | None = None  # default, in robust standard deviations of a pilot fit's residuals

    def checked(self, value: float) -> float:
        if not self.valid(value):
            raise UsageError(f"--{self.name} must be {self.requirement}, not {value:g}.")
        return float(value)


class Component:
    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    formula: ClassVar[str]
    stands_for: ClassVar[str]  # the likelihood or the prior
    parameters: ClassVar[tuple[Parameter, ...]] = ()

    def __init__(self, **values: float) -> None:
        for parameter in self.parameters:
            value = values.pop(parameter.name, parameter.default)
            if value is None:
                raise UsageError(f"{self.name} needs --{parameter.name}: {parameter.requirement}.")
            setattr(self, parameter.name, parameter.checked(value))
        if values:
            raise UsageError(f"--{next(iter(values))} does not apply to {self.name}.")

    @property
    def settings(self) -> dict[str, float]:
        return {parameter.name: getattr(self, parameter.name) for parameter in self.parameters}

    @property
    def convex(self) -> bool:
        return True

    def __repr__(self) -> str:
        return " ".join([self.name, *(f"{name}={value:g}" for name, value in self.settings.items())])
