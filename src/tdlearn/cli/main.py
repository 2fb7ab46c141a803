"""The `tdlearn` program."""

import atexit
import gc
import os
import sys
from typing import Annotated

import platformdirs
import typer

from tdlearn import __version__
from tdlearn.cli.evaluate import evaluate
from tdlearn.cli.experiments import compare, tune
from tdlearn.cli.listing import listing
from tdlearn.cli.shipping import check, export, report, watch
from tdlearn.cli.solve import solve
from tdlearn.cli.tour import tour
from tdlearn.cli.train import resume, train
from tdlearn.errors import Error

_OBJECTS_BETWEEN_COLLECTIONS = 5000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (train, resume, evaluate, solve, check, watch, report, export, compare, tune, tour):
    app.command()(_command)
app.command("list")(listing)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tdlearn {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Reinforcement learning. Try: tdlearn train dqn CartPole-v1"""


def main() -> None:
    _keep_compiled_code()
    # Importing and tracing make objects that last, which the collector would visit over and over.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        app(prog_name="tdlearn")
    except Error as error:
        print(f"Error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2)


def _keep_compiled_code() -> None:
    """Turn on JAX's compilation cache. It holds executable code, so only its user may write it."""
    folder = platformdirs.user_cache_path("tdlearn") / "jax"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return  # With a read-only home, compile every time.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
