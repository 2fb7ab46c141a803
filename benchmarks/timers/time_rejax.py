"""Rejax's steps per second, without compiling or evaluating: time_rejax.py WORKLOAD_JSON SEED."""

import json
import sys
import time

import jax
import rejax

work, seed = json.loads(sys.argv[1]), int(sys.argv[2])
ours, steps, num_envs = work["settings"], work["steps"], work["num_envs"]

if work["agent"] == "PPO":
    theirs = {
        "num_steps": ours["rollout_length"],
        "num_epochs": ours["epochs"],
        "num_minibatches": ours["rollout_length"] * num_envs // ours["batch_size"],
        "agent_kwargs": {"activation": "relu", "hidden_layer_sizes": ours["hidden"]},
    }
else:
    assert ours["update_every"] == num_envs, "Rejax updates once a step of all environments"
    theirs = {
        "batch_size": ours["batch_size"],
        "buffer_size": ours["replay_size"],
        "fill_buffer": ours["warmup"],
        "agent_kwargs": {"activation": "relu"},
    }
if work["agent"] == "DQN":
    assert ours["hidden"] == [64, 64], "Rejax fixes the width of its Q-network"
    theirs |= {"ddqn": ours["double"], "target_update_freq": ours["target_every"]}
if work["agent"] == "SAC":
    theirs["hidden_layer_sizes"] = ours["hidden"]

agent = getattr(rejax, work["agent"]).create(
    env=work["env"], num_envs=num_envs, total_timesteps=steps, eval_freq=steps, **theirs
)
train = agent.replace(eval_callback=lambda *_: 0.0, skip_initial_evaluation=True).train
key, seeds = jax.random.PRNGKey(seed), work.get("seeds", 1)
if seeds > 1:
    train, key = jax.vmap(train), jax.random.split(key, seeds)
train = jax.jit(train).lower(key).compile()
start = time.perf_counter()
jax.block_until_ready(train(key))
print(seeds * steps / (time.perf_counter() - start))
