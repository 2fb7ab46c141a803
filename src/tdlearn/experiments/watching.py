"""`td.watch`: a policy at play, in a window or as a film."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tdlearn import checks
from tdlearn.environments import atari, naming
from tdlearn.errors import EnvError, SettingError
from tdlearn.extras import needed
from tdlearn.files import replacing
from tdlearn.training.evaluation import evaluate
from tdlearn.training.scores import Evaluation

_LONGEST_GIF = 2000  # Its frames are held in memory until the end.

Show = Callable[[np.ndarray], Any]


def watch(
    policy: Any,
    env: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    episodes: int = 1,
    seed: int = 0,
    sample: bool | None = None,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Play the episodes that `td.evaluate` would, in a window or into a .gif or .mp4 file.

    A GIF stops after 2,000 frames. Closing the window interrupts, as Ctrl-C does.
    """
    if out is not None and Path(out).suffix.lower() not in (".gif", ".mp4"):
        checks.refuse("out", str(out), "a .gif or .mp4 file")
    with contextlib.ExitStack() as stack:
        drawing = env
        if not isinstance(env, gym.Env):
            drawing = stack.enter_context(_drawing(env, max_episode_steps))
        if drawing.render_mode != "rgb_array":
            raise _cannot_draw(drawing.unwrapped)
        rate = drawing.metadata.get("render_fps", 30)
        show = stack.enter_context(_window(rate) if out is None else _film(Path(out), rate))
        options = {"seed": seed, "sample": sample, "max_episode_steps": max_episode_steps}
        return evaluate(policy, _Shown(drawing, show), episodes=episodes, **options)  # type: ignore[arg-type]


def _drawing(env: Any, limit: int | None) -> gym.Env[Any, Any]:
    env, mode = naming.env(env) if isinstance(env, str) else env, {"render_mode": "rgb_array"}
    if isinstance(env, naming.NamedEnv):
        if naming.is_file_reference(env.name):
            takes_mode = _takes_mode(naming.find_in_file(env.name))
        else:
            takes_mode = env.name in gym.registry and not atari.is_atari(env.name)
        made = type(env)(env.name, env.arguments | (mode if takes_mode else {})).make(limit)
    else:
        made = env(**mode if _takes_mode(env) else {}) if callable(env) else env
    if not isinstance(made, gym.Env):
        raise _cannot_draw(made)
    return made


def _takes_mode(maker: Any) -> bool:
    return callable(maker) and "render_mode" in inspect.signature(maker).parameters


def _cannot_draw(env: Any) -> EnvError:
    return EnvError(
        f"{type(env).__name__} draws no pictures. To be watched, a Gymnasium environment takes "
        'render_mode="rgb_array", and its render() gives an array (height, width, 3).'
    )


class _Shown(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], show: Show) -> None:
        super().__init__(env)
        self._show = show

    def reset(self, **keywords: Any) -> Any:
        return self._shown(self.env.reset(**keywords))

    def step(self, action: Any) -> Any:
        return self._shown(self.env.step(action))

    def _shown(self, result: Any) -> Any:
        try:
            frame = np.asarray(self.env.render())
        except gym.error.DependencyNotInstalled as error:
            raise EnvError(f'{error}. In the tdlearn folder, run: pip install ".[plot]"') from error
        if frame.ndim != 3:
            raise _cannot_draw(self.unwrapped)
        self._show(frame[..., :3].astype(np.uint8))
        return result


@contextlib.contextmanager
def _film(path: Path, rate: float) -> Iterator[Show]:
    imageio = needed("imageio.v2", "plot", "Writing a film")
    with replacing(path) as aside:
        if path.suffix.lower() == ".mp4":
            needed("imageio_ffmpeg", "plot", "Writing an MP4")
            with imageio.get_writer(aside, fps=rate, macro_block_size=2) as writer:
                yield writer.append_data
        else:
            frames: list[np.ndarray] = []
            yield lambda frame: len(frames) < _LONGEST_GIF and frames.append(frame)  # type: ignore[func-returns-value]
            imageio.mimwrite(aside, frames, duration=max(20, 1000 / rate), loop=0)


@contextlib.contextmanager
def _window(rate: float) -> Iterator[Show]:
    pygame = needed("pygame", "plot", "A window")
    try:
        pygame.display.init()
        unseen = (
            pygame.display.get_driver() in ("dummy", "offscreen")
            and "SDL_VIDEODRIVER" not in os.environ
        )
    except pygame.error:
        unseen = True
    if unseen:
        raise SettingError("There is no screen to open a window on. Give --out film.gif or out=.")
    clock = pygame.time.Clock()

    def show(frame: np.ndarray) -> None:
        screen = pygame.display.get_surface() or pygame.display.set_mode(frame.shape[1::-1])
        screen.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        clock.tick(rate)
        if any(event.type == pygame.QUIT for event in pygame.event.get()):
            raise KeyboardInterrupt

    try:
        yield show
    finally:
        pygame.display.quit()
