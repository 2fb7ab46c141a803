"""tdlearn's steps per second, on a second call of td.train: time_tdlearn.py WORKLOAD_JSON SEED."""

import json
import sys
import time

import numpy as np

import tdlearn as td

work, seed = json.loads(sys.argv[1]), int(sys.argv[2])
agent = getattr(td, work["agent"])(**work["settings"])
env = work["env"] if work["runner"] == "compiled" else td.env(work["env"])
options = {"steps": work["steps"], "num_envs": work["num_envs"], "evaluations": 0}

td.train(agent, env, seed=1000 + seed, progress=False, **options)
start = time.perf_counter()
run = td.train(agent, env, seed=2000 + seed, progress=False, **options)
seconds = time.perf_counter() - start

due = (work["steps"] - agent.warmup) / agent.update_every
late_return = np.nanmean(run.history["episode_return"][run.history["step"] > 0.8 * run.steps])
if run.runner != work["runner"] or run.updates < due or not late_return > work["learns"]:
    sys.exit(f"Not the stated work: {run}, {run.runner} runner, late return {late_return:.0f}")
print(run.steps / seconds)
