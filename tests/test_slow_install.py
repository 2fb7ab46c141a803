import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parent.parent


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_solves_cartpole_and_takes_the_tour(source, tmp_path, user_environment):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=user_environment)

    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT)
        package = next(tmp_path.glob("dist/*.whl"))
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/python", "-m", "pip", "install", "--quiet", package)
    result = json.loads(run("venv/bin/tdlearn", "train", "dqn", "CartPole-v1", "--json"))
    print(f"\n{source}: {result}")
    assert result["runner"] == "compiled"
    assert result["score"] >= 475
    chapters = [] if source == "wheel" else ["gridworld"]
    tour = json.loads(run("venv/bin/tdlearn", "tour", *chapters, "--json"))
    assert (tmp_path / tour["out"]).read_text("utf-8").count("<svg") == (len(chapters) or 8)
