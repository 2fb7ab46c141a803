"""Stable-Baselines3's PPO on CartPole, until it scores 475: first_policy_baselines.py SEED.

The settings are those that RL Baselines3 Zoo lists for this task. Like tdlearn, it is scored 20
times in a full run, and saves its policy. It plays 10 episodes for a score, and none afterwards.
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env

STEPS, ENVS, seed = 100_000, 8, int(sys.argv[1])
model = PPO(
    "MlpPolicy",
    make_vec_env("CartPole-v1", ENVS, seed=seed),
    n_steps=32,
    batch_size=256,
    n_epochs=20,
    gamma=0.98,
    gae_lambda=0.8,
    learning_rate=lambda left: 1e-3 * left,
    clip_range=lambda left: 0.2 * left,
    seed=seed,
)
scoring = EvalCallback(
    make_vec_env("CartPole-v1", 10, seed=1000 + seed),
    StopTrainingOnRewardThreshold(475),
    n_eval_episodes=10,
    eval_freq=STEPS // 20 // ENVS,
    verbose=0,
)
model.learn(STEPS, scoring).save("policy")
print(model.num_timesteps, scoring.best_mean_reward)
