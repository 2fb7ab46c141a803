"""Atari games, through ale-py's own preprocessing."""

import re
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tdlearn import checks
from tdlearn.environments.pool import Pool, Seen, Step
from tdlearn.errors import EnvError, SettingError, suggestion
from tdlearn.extras import needed

# The protocol of Mnih et al. (2015). The last two shape only what is learned from, never a score.
PROTOCOL = {
    "repeat_action_probability": 0.0,
    "frameskip": 4,
    "maxpool": True,
    "stack_num": 4,
    "img_height": 84,
    "img_width": 84,
    "noop_max": 30,
    "use_fire_reset": False,
    "full_action_space": False,
    "max_num_frames_per_episode": 108_000,
    "clip_rewards": True,
    "life_loss_ends": True,
}
_CHECKS = {bool: checks.flag, int: checks.whole(0), float: checks.fraction}


def is_atari(name: str) -> bool:
    return name.startswith("ALE/")


def standard_id(name: str) -> str:
    """`ALE/Pong-v5` for `ale_py:ALE/Pong-v5` or `ALE/Pong`. Any other name stays as it is."""
    plain = name.rpartition(":")[2] if name.partition(":")[0].split(".")[0] == "ale_py" else name
    if not is_atari(plain):
        return name
    return plain if re.search(r"-v\d+$", plain) else f"{plain}-v5"


def refuse_raw(name: str, env: gym.Env[Any, Any]) -> None:
    """Raise if an id has made a game of ale-py's own with raw frames, as `Pong-v4` does."""
    base, arguments = env.unwrapped, env.spec.kwargs if env.spec else {}
    is_raw = env.observation_space is base.observation_space and arguments.get("obs_type") != "ram"
    if is_raw and type(base).__module__.startswith("ale_py."):
        env.close()
        game = str(arguments.get("game")).title().replace("_", "")
        raise EnvError(
            f"{name} is an Atari game with raw frames, and would not get the standard "
            f'preprocessing. Use "ALE/{game}-v5", or for raw frames pass a function that calls '
            "gymnasium.make."
        )


def protocol(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Every setting of the protocol, so that a config records them all."""
    checks.known_names(name, given, PROTOCOL)
    return PROTOCOL | {
        key: _CHECKS[type(PROTOCOL[key])](key, value) for key, value in given.items()
    }


class Atari(gym.Env[Any, Any]):
    """One game. An observation is a stack of grey frames, and an episode is a whole game."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name, self.settings = name, protocol(name, settings)
        self._games = self.games(1, "NextStep")
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space
        self.max_episode_steps = -(
            -self.settings["max_num_frames_per_episode"] // self.settings["frameskip"]
        )

    def games(self, count: int, autoreset_mode: str) -> Any:
        ale = needed("ale_py", "atari", "An ALE/ id")
        if self.name not in gym.registry:
            games = (name for name in gym.registry if is_atari(name))
            raise EnvError(f"There is no Atari game {self.name!r}.{suggestion(self.name, games)}")
        theirs = {
            k: v for k, v in self.settings.items() if k not in ("clip_rewards", "life_loss_ends")
        }
        game = gym.spec(self.name).kwargs["game"]
        try:
            return ale.AtariVectorEnv(
                game, count, reward_clipping=False, autoreset_mode=autoreset_mode, **theirs
            )
        except (gym.error.Error, RuntimeError, ValueError) as error:
            raise SettingError(f"ale-py refuses the settings {theirs}: {error}") from error

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        stacks, info = self._games.reset(seed=int(self.np_random.integers(2**31 - 1)))
        self._stack = stacks[0]
        return self._stack, {"lives": int(info["lives"][0])}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        stacks, reward, terminated, truncated, info = self._games.step(np.array([action], np.int32))
        self._stack, lives = stacks[0], {"lives": int(info["lives"][0])}
        return self._stack, float(reward[0]), bool(terminated[0]), bool(truncated[0]), lives

    def render(self) -> Any:
        """The newest frame, as the agent sees it."""
        return np.tile(self._stack[-1].repeat(4, 0).repeat(4, 1)[..., None], 3)


class AtariGames(Pool):
    """Games for training, stepped on ale-py's threads."""

    def __init__(self, game: Atari, size: int, limit: int | None) -> None:
        self.size, self._settings, self._limit = size, game.settings, limit
        self._games = game.games(size, "SameStep")

    def reset(self, seeds: Sequence[int]) -> Seen:
        stacks, info = self._games.reset(seed=np.array(seeds))
        self._lives, self._ages = info["lives"], np.zeros(self.size, np.int64)
        return Seen(stacks, None)

    def step(self, actions: Any, playing: Sequence[int] | None = None) -> Step:
        assert playing is None, "Single episodes are played on copies of `Atari`."
        stacks, rewards, terminated, truncated, info = self._games.step(
            np.asarray(actions, np.int32)
        )
        ended = terminated | truncated
        reached = current = Seen(stacks, None)
        if ended.any():
            reached = Seen(np.where(ended[:, None, None, None], info["final_obs"], stacks), None)
        lost_life = (info["lives"] < self._lives) & ~ended & self._settings["life_loss_ends"]
        self._ages = np.where(ended, 0, self._ages + 1)
        if (cut := self._ages == self._limit).any():
            stacks, info = self._games.reset(options={"reset_mask": cut})
            current, self._ages[cut] = Seen(stacks, None), 0
        self._lives = info["lives"]
        taught = rewards.clip(-1, 1) if self._settings["clip_rewards"] else rewards
        lesson = taught, terminated | lost_life
        return Step(reached, rewards, terminated, truncated | cut, current, (), None, lesson)
