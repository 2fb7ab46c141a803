"""Rejax's steps per second, without compiling or evaluating: time_rejax.py WORKLOAD_JSON SEED."""

import json
import sys
import time

import jax
import rejax

work, seed = json.loads(sys.argv[1]), int(sys.argv[2])
settings, steps = work["settings"], work["steps"]
assert settings["update_every"] == work["num_envs"], "Rejax updates once a step of all environments"
assert settings["hidden"] == [64, 64], "Rejax fixes the width of its Q-network"

agent = rejax.DQN.create(
    env=work["env"],
    num_envs=work["num_envs"],
    total_timesteps=steps,
    eval_freq=steps,
    batch_size=settings["batch_size"],
    buffer_size=settings["replay_size"],
    fill_buffer=settings["warmup"],
    ddqn=settings["double"],
    target_update_freq=settings["target_every"],
    agent_kwargs={"activation": "relu"},
).replace(eval_callback=lambda *_: 0.0, skip_initial_evaluation=True)

key = jax.random.PRNGKey(seed)
train = jax.jit(agent.train).lower(key).compile()
start = time.perf_counter()
jax.block_until_ready(train(key))
print(steps / (time.perf_counter() - start))
