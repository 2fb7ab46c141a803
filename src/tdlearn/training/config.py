"""config.toml: all that is needed to run the same training again."""

import inspect
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from tdlearn import checkpoints, checks, migrations, spelling
from tdlearn.agents import agent_class, agent_name
from tdlearn.agents.base import Agent
from tdlearn.environments import atari, naming
from tdlearn.errors import FileError, SettingError
from tdlearn.training.options import OPTION_NAMES, Options

INPUTS = ("eval_env", "start_from", "log")
_PATHS = ("start_from", "log")
_TABLES = ("settings", "env_settings", "eval_env_settings")
_FIRST_LAUNCH = ("first_steps", "first_format_version")
_KEYS = ("format_version", "agent", "env", "out", *_FIRST_LAUNCH, *INPUTS, *OPTION_NAMES, *_TABLES)
# These do not change what is learned, so a resumed run may have others.
_FREE = (
    "format_version",
    "steps",
    *_FIRST_LAUNCH,
    "workers",
    "max_seconds",
    "checkpoint_every",
    "tensorboard",
)


def to_toml(
    agent: Agent,
    env: Any,
    inputs: dict[str, Any],
    options: Options,
    earlier: dict[str, Any],
    only_given: bool = False,
) -> str:
    """`earlier` is the config of the launch before, if the run is being resumed.

    `only_given` leaves out the settings that a run would fit for itself.
    """

    def spelled(values: dict[str, Any]) -> dict[str, Any]:
        return {name: spelling.setting_to_toml(value) for name, value in values.items()}

    config = {
        "format_version": migrations.CONFIG_VERSION,
        "agent": agent_name(type(agent)) or _code(type(agent)),
    }
    config |= _env_entries("env", env)
    if inputs.get("eval_env") is not None:
        config |= _env_entries("eval_env", inputs["eval_env"])
    for key in _PATHS:
        if isinstance(given := inputs.get(key), str | os.PathLike):
            config[key] = str(Path(given).resolve())
        elif given is not None:
            config[key] = spelling.python_object(given)
    config |= spelled(options.as_dict())
    if first_steps(earlier, options.steps) != options.steps:
        config["first_steps"] = first_steps(earlier, options.steps)
    if earlier and migrations.first_config_version(earlier) != migrations.CONFIG_VERSION:
        config["first_format_version"] = migrations.first_config_version(earlier)
    settings = {k: v for k, v in agent.settings().items() if agent.is_given(k) or not only_given}
    return tomli_w.dumps(config | {"settings": spelled(settings)}, indent=2)


def first_steps(earlier: dict[str, Any], steps: int) -> int:
    """The length that a run had at its first launch, when its schedules were fixed."""
    return int(earlier.get("first_steps", earlier.get("steps", steps)))


def with_earlier_defaults(agent: Any, earlier: dict[str, Any], fitted: Sequence[str] = ()) -> Any:
    """The agent with an earlier launch's values, where defaults have changed or were `fitted`."""
    recorded = migrations.run_settings(earlier.get("settings", {}), agent.settings())
    is_older = migrations.first_config_version(earlier) < migrations.CONFIG_VERSION
    names = [name for name in (*migrations.changed_defaults(is_older), *fitted) if name in recorded]
    return agent.with_defaults({n: spelling.setting_from_toml(n, recorded[n]) for n in names})


def check_goes_on(folder: Path, earlier: dict[str, Any], text: str, any_env: bool = False) -> None:
    """Refuse a config that is not the earlier one with at least as many steps.

    With `any_env`, its environments and inputs may be others.
    """
    now = tomllib.loads(text)
    free = {*_FREE, *(("env", *INPUTS, "env_settings", "eval_env_settings") if any_env else ())}
    if now["steps"] < earlier.get("steps", 0):
        raise SettingError(
            f"The run in {folder} is for {earlier['steps']:,} steps, and steps can only grow. "
            "Leave steps out to keep that number."
        )
    checkpoints.check_unchanged(
        folder, *({k: v for k, v in one.items() if k not in free} for one in (earlier, now))
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FileError(f"Cannot read the config {path}: {error.strerror}.") from error
    except ValueError as error:
        raise FileError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def read(path: Path) -> dict[str, Any]:
    """A config as TOML data, with the paths of its files taken from where it lies."""
    config = read_toml(path)
    if (
        checks.whole(1)("format_version", config.get("format_version", 1))
        > migrations.CONFIG_VERSION
    ):
        raise FileError(f"{path} was written by a newer tdlearn. Upgrade tdlearn to run it.")
    try:
        checks.known_names(str(path), config, _KEYS)
    except SettingError as error:
        raise SettingError(f"{error} The agent's own go under [settings].") from None
    for table in _TABLES:
        if not isinstance(config.get(table, {}), dict):
            checks.refuse(table, config[table], f"a table, headed [{table}]")
    for key in ("agent", "env", "eval_env"):
        if isinstance(config.get(key), str) and naming.is_file_reference(config[key]):
            config[key] = str(path.parent / config[key])
    for key in _PATHS:
        if isinstance(config.get(key), str):
            config[key] = str(path.parent / config[key])
    return config


def read_to_resume(path: Path) -> dict[str, Any]:
    """A run's own config, with any setting that it is too old to record."""
    config = read(path)
    agent = find_agent(config["agent"]) if "agent" in config else None
    names = getattr(agent, "__dataclass_fields__", ())
    return config | {"settings": migrations.run_settings(config.get("settings", {}), names)}


def train_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """The keywords for `td.train` that TOML data stands for."""
    for key in ("agent", "env"):
        if key not in config:
            raise SettingError(
                f"No {key} was given. Run `tdlearn train dqn CartPole-v1`, or use a config."
            )

    def values(table: dict[str, Any]) -> dict[str, Any]:
        return {name: spelling.setting_from_toml(name, value) for name, value in table.items()}

    arguments = values(
        {name: config[name] for name in (*OPTION_NAMES, *_PATHS, "out") if name in config}
    )
    kind, settings = find_agent(config["agent"]), values(config.get("settings", {}))
    # A run's config lists every setting, also those that cannot be given together.
    changed = {k: v for k, v in settings.items() if not kind.defaults_to(k, v)}
    arguments["agent"] = kind(**changed).marked_given(settings)
    return arguments | {key: find_env(config, key) for key in ("env", "eval_env") if key in config}


def find_agent(name: Any) -> Any:
    name = str(spelling.from_toml("agent", name))
    return naming.find_in_file(name) if naming.is_file_reference(name) else agent_class(name)


def find_env(config: dict[str, Any], key: str) -> Any:
    name, table = spelling.from_toml(key, config[key]), config.get(f"{key}_settings")
    arguments = {k: spelling.from_toml(k, value) for k, value in (table or {}).items()}
    if isinstance(name, str) and name.islower():  # Saves importing Numba for a Gymnasium id.
        from tdlearn.problems import BY_NAME

        if name in BY_NAME:
            return _Problem(name, arguments)
    return name if table is None else naming.env(name, **arguments)


class _Problem(naming.NamedEnv):
    """A built-in finite model, by its name on the command line."""

    def make(self, max_episode_steps: int | None = None) -> Any:
        from tdlearn.problems import by_name

        return by_name(self.name, self.arguments)


def _env_entries(key: str, env: Any) -> dict[str, Any]:
    env = (
        naming.env(env) if isinstance(env, str) and atari.is_atari(atari.standard_id(env)) else env
    )
    if isinstance(env, naming.NamedEnv):
        return {key: env.name, f"{key}_settings": spelling.to_toml(env.arguments)}
    return {key: naming.env(env).name if isinstance(env, str) else _code(env)}


def _code(thing: Any) -> Any:
    """`file.py:name` for a class or function that can be found again, or else only its name."""
    module = inspect.getmodule(thing)
    name, file = getattr(thing, "__qualname__", ""), getattr(module, "__file__", None)
    # Loading the main script would run all of it again, and a package's file cannot run alone.
    alone = module and module.__name__ != "__main__" and not module.__package__
    if alone and file and file.endswith(".py") and getattr(module, name, None) is thing:
        return f"{Path(file).resolve()}:{name}"
    return spelling.to_toml(thing)
