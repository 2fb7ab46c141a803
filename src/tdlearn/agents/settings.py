"""Frozen, checked keyword settings: the half of an agent that users see."""

import copy
import dataclasses
import inspect
from collections.abc import Iterable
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
    """The discount until a run's episodes call for a higher one."""
    longest_open_horizon: ClassVar[int] = 250
    """The most steps that a derived discount looks ahead where episodes have no fixed end."""
    is_tabular: ClassVar[bool] = False
    _given: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        fields, annotations = getattr(cls, "__dataclass_fields__", {}), inspect.get_annotations(cls)
        overridden = [field.name for field in _settings_among(cls) if field.name in vars(cls)]
        # A subclass that only changes a default keeps the setting's type, check and meaning.
        cls.__annotations__ = {name: fields[name].type for name in overridden} | annotations
        for name in overridden:
            if not isinstance(default := vars(cls)[name], dataclasses.Field):
                default = tuple(default) if isinstance(default, list) else default
                metadata = fields[name].metadata
                setattr(cls, name, dataclasses.field(default=default, metadata=metadata))
        if not cls.__module__.startswith("tdlearn."):
            cls._given = cls._given.union(overridden)
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __new__(cls, *positional: Any, **settings: Any) -> Self:
        if positional:
            raise SettingError(
                f"{cls.__name__} takes only keyword settings. The environment goes to td.train: "
                f'td.train(td.{cls.__name__}(), "CartPole-v1").'
            )
        names = [field.name for field in dataclasses.fields(cls)]
        checks.known_names(cls.__name__, settings, names)
        # A copy, such as `dataclasses.replace` makes, passes every setting whoever chose it.
        is_copy = len(settings) == len(names)
        agent = super().__new__(cls)
        vars(agent)["_given"] = cls._given.union(
            name
            for name, value in settings.items()
            if not (is_copy and cls.defaults_to(name, value))
        )
        return agent

    def __post_init__(self) -> None:
        vars(self).update(self._checked(self.settings()))

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def defaults_to(cls, name: str, value: Any) -> bool:
        """Whether `value` equals the default of the setting `name`."""
        default = (
            cls.__dataclass_fields__[name].default if name in cls.__dataclass_fields__ else ...
        )
        try:
            return np.array_equal(np.array(value, object), np.array(default, object))
        except ValueError:  # A ragged list, which the setting's own check explains.
            return False

    def is_given(self, name: str) -> bool:
        """Whether the user wrote this setting, as a keyword or in a subclass, whatever its value.

        tdlearn may fit any other setting to the run, but never one that was given.
        """
        return name in self._given

    def replaced(self, **settings: Any) -> Self:
        """A new agent with these settings beside the ones that this agent was given."""
        given = {name: getattr(self, name) for name in self._given}
        changed = {k: v for k, v in given.items() if not self.defaults_to(k, v)}
        return type(self)(**changed | settings).marked_given(given)

    def marked_given(self, names: Iterable[str]) -> Self:
        """A copy in which the settings `names` count as given."""
        return self.with_values({"_given": self._given.union(names)})

    def with_defaults(self, values: dict[str, Any]) -> Self:
        """A copy with `values` in place of any such settings that the user did not give."""
        settings = self.settings()
        unset = {k: v for k, v in values.items() if k in settings and not self.is_given(k)}
        return self.with_values(unset).marked_given(unset)

    @property
    def derives_discount(self) -> bool:
        """Whether the agent has a discount, and it was left out."""
        return self.settings().get("discount", 0) is None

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
        if self.derives_discount:
            values["discount"] = self.default_discount if discount is None else discount
        return self.with_values(values)

    def for_head_start(self, from_log: bool, from_policy: bool) -> Self:
        """These settings for a run that starts from a log or a policy, and so explores less."""
        values: dict[str, Any] = {"warmup": 0} if from_log else {}
        line = self.settings().get("epsilon")
        if from_policy and isinstance(line, Linear) and not self.settings().get("noisy"):
            values["epsilon"] = dataclasses.replace(line, start=min(line.start, _CONTINUED_EPSILON))
        return self.with_defaults(values)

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

    def with_checked(self, values: dict[str, Any]) -> Self:
        """A copy with some settings replaced, each of which passes its own check."""
        return self.with_values(self._checked(values))

    def _checked(self, values: dict[str, Any]) -> dict[str, Any]:
        checking = {field.name: field.metadata.get("check") for field in dataclasses.fields(self)}
        return {k: check(k, v) if (check := checking[k]) else v for k, v in values.items()}

    def with_values(self, values: dict[str, Any]) -> Self:
        """A copy with some settings replaced and not checked, so that they may be traced."""
        changed = copy.copy(self)
        vars(changed).update(values)
        return changed


def _settings_among(cls: type) -> tuple[dataclasses.Field[Any], ...]:
    """The settings that a class inherits."""
    return dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
