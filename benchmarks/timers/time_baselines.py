"""Steps per second of Stable-Baselines3 or SBX: time_baselines.py LIBRARY WORKLOAD_JSON SEED."""

import importlib
import json
import sys
import time

from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

library = importlib.import_module(sys.argv[1])
work = json.loads(sys.argv[2])
seed = sys.argv[3]
ours, num_envs, name = work["settings"], work["num_envs"], work["agent"].partition(".")[0]
theirs = {"batch_size": ours["batch_size"], "seed": int(seed)}

if work["env"].startswith("ALE/"):
    importlib.import_module("ale_py")
    frames = make_atari_env(work["env"], num_envs, env_kwargs={"frameskip": 1})
    policy, env = "CnnPolicy", VecFrameStack(frames, 4)
else:
    policy, env = "MlpPolicy", make_vec_env(work["env"], num_envs)
    theirs["policy_kwargs"] = {"net_arch": ours["hidden"]}

if name == "PPO":
    theirs |= {"n_steps": ours["rollout_length"], "n_epochs": ours["epochs"]}
    # Their other agents have ReLU layers already.
    if library.__name__ == "sbx":
        theirs["policy_kwargs"]["activation_fn"] = importlib.import_module("flax.linen").relu
    else:
        theirs["policy_kwargs"]["activation_fn"] = importlib.import_module("torch.nn").ReLU
else:
    theirs |= {
        "buffer_size": ours["replay_size"],
        "learning_starts": ours["warmup"],
        "train_freq": ours["update_every"] // num_envs,
    }
if name == "DQN":
    theirs["target_update_interval"] = ours["target_every"]

model = getattr(library, name)(policy, env, **theirs)
model.learn(ours.get("warmup", 0) + 100)  # Fills the replay and compiles, outside the timing.
start = time.perf_counter()
model.learn(work["steps"], reset_num_timesteps=False)
print(work["steps"] / (time.perf_counter() - start))
