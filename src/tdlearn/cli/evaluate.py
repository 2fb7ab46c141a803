"""`tdlearn evaluate`."""

from typing import Annotated

from typer import Option

from tdlearn.cli import common


def evaluate(
    policy: common.PolicyName,
    env: common.Env,
    episodes: Annotated[int | None, Option(help="How many to play; 100 if left out.")] = None,
    seed: Annotated[int | None, Option(help="Decides which episodes are played.")] = None,
    sample: common.Sample = None,
    env_settings: common.EnvSettings = None,
    max_episode_steps: common.MaxEpisodeSteps = None,
    workers: common.Workers = None,
    as_json: common.Json = False,
) -> None:
    """Score a policy on whole episodes."""
    from tdlearn.training.evaluation import evaluate

    options = common.given(
        episodes=episodes, seed=seed, max_episode_steps=max_episode_steps, workers=workers
    )
    with common.stdout_to_stderr():
        actor = common.policy(policy)
        result = evaluate(actor, common.environment(env, env_settings), sample=sample, **options)

    if as_json:
        each = {"returns": result.returns.tolist(), "lengths": result.lengths.tolist()}
        common.print_json({"mean": result.mean} | common.score_fields(result) | each)
    else:
        print(f"Score: {result}")
