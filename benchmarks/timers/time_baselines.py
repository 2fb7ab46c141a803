"""Steps per second of Stable-Baselines3 or SBX: time_baselines.py LIBRARY WORKLOAD_JSON SEED."""

import importlib
import json
import sys
import time

from stable_baselines3.common.env_util import make_vec_env

library, work, seed = importlib.import_module(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]
settings = work["settings"]

model = library.DQN(
    "MlpPolicy",
    make_vec_env(work["env"], work["num_envs"]),
    policy_kwargs={"net_arch": settings["hidden"]},
    batch_size=settings["batch_size"],
    buffer_size=settings["replay_size"],
    learning_starts=settings["warmup"],
    train_freq=settings["update_every"] // work["num_envs"],
    target_update_interval=settings["target_every"],
    seed=int(seed),
)
model.learn(settings["warmup"] + 100)  # Fills the replay and compiles, outside the timing.
start = time.perf_counter()
model.learn(work["steps"], reset_num_timesteps=False)
print(work["steps"] / (time.perf_counter() - start))
