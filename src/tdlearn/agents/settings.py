"""Frozen, checked keyword settings: the half of an agent that users see."""

import copy
import dataclasses
import inspect
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

import numpy as np

from tdlearn import checks
from tdlearn.arrays import Array
from tdlearn.errors import SettingError
from tdlearn.schedules import Linear

Real: TypeAlias = Any
"""Given as a float or a schedule. While an agent acts and learns, it is the current value."""

_CONTINUED_EPSILON = 0.2


def setting(default: Any, check: checks.Check, meaning: str, *, shapes: bool = False) -> Any:
    """Declare a setting. `shapes` marks a float that decides array shapes, so is not traced."""
    metadata = {"check": check, "meaning": meaning, "shapes": shapes}
    return dataclasses.field(default=default, metadata=metadata)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Makes each subclass a frozen dataclass that takes keywords and checks them."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    default_discount: ClassVar[float] = 0.99

    def __init_subclass__(cls) -> None:
        # A subclass that only changes a default keeps the setting's check and meaning.
        for name in inspect.get_annotations(cls):
            inherited = getattr(cls, "__dataclass_fields__", {}).get(name)
            default = vars(cls).get(name)
            if inherited and inherited.metadata and not isinstance(default, dataclasses.Field):
                setattr(cls, name, dataclasses.field(default=default, metadata=inherited.metadata))
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __new__(cls, *positional: Any, **settings: Any) -> Self:
        if positional:
            raise SettingError(
                f"{cls.__name__} takes only keyword settings. The environment goes to td.train: "
                f'td.train(td.{cls.__name__}(), "CartPole-v1").'
            )
        checks.known_names(cls.__name__, settings, [f.name for f in dataclasses.fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if check := field.metadata.get("check"):
                object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == self.__dataclass_fields__[name].default)

    def schedules(self) -> dict[str, Linear]:
        """The settings that change over a run, for its history."""
        return {name: value for name, value in self.settings().items() if isinstance(value, Linear)}

    def resolved(self, steps: int, discount: float | None = None) -> Self:
        """These settings for a run of `steps`, with schedules in absolute steps and a discount.

        `discount` is the problem's own, if it has one.
        """
        given = self.settings()
        values: dict[str, Any] = {
            k: v.fixed(steps) for k, v in given.items() if isinstance(v, Linear)
        }
        if given.get("discount", 0) is None:
            values["discount"] = self.default_discount if discount is None else discount
        return self.with_values(values)

    def continuing(self, original: Self, from_log: bool, from_policy: bool) -> Self:
        """Resolved settings for a head start, which needs less random play than the defaults."""
        given = self.settings()
        values: dict[str, Any] = {}
        if from_log and "warmup" in given and original.is_default("warmup"):
            values["warmup"] = 0
        line = given.get("epsilon")
        if from_policy and isinstance(line, Linear) and original.is_default("epsilon"):
            values["epsilon"] = dataclasses.replace(line, start=min(line.start, _CONTINUED_EPSILON))
        return self.with_values(values)

    def reals_at(self, steps: np.ndarray) -> dict[str, Array]:
        """The value of each real-valued setting after each number of `steps`."""
        values = {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if not field.metadata.get("shapes")
        }
        return {
            name: value(steps) if isinstance(value, Linear) else value
            for name, value in values.items()
            if isinstance(value, float | Linear)
        }

    def with_values(self, values: dict[str, Any]) -> Self:
        """A copy with some settings replaced and not checked, so that they may be traced."""
        changed = copy.copy(self)
        vars(changed).update(values)
        return changed
