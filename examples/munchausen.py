"""Munchausen DQN (Vieillard, Pietquin and Geist, 2020), added from outside the package.

It overrides one method, and gets both runners, checkpoints, many seeds and the command line:

    python examples/munchausen.py
    tdlearn train examples/munchausen.py:MunchausenDQN CartPole-v1 --seeds 4 --set scale=0.5
"""

import jax
import jax.numpy as jnp

import tdlearn as td


class MunchausenDQN(td.DQN):
    """Soft Q-learning that also pays the agent for agreeing with its own earlier policy.

        y = r + α clip(τ log π(a | s), l₀, 0) + γ (1 - terminated) τ log Σ exp(Q(s', ·) / τ)

    Q is the target network's, and π = softmax(Q / τ). τ and l₀ are in the units that DQN learns
    in, so they hold for any scale of reward.
    """

    temperature: float = 0.03  # τ
    scale: float = 0.9  # α
    floor: float = -1.0  # l₀

    def targets(self, online, target, sample):
        actions, unit = target.actions, online.reward_unit
        temperature = self.temperature * jnp.maximum(unit, 1e-30)  # 0 until a reward is seen.

        def values(observation, mask):
            """Q for each branch of the action, and its soft maximum over the allowed options."""
            q = target.values(observation)
            q = actions.grouped(q if mask is None else jnp.where(mask, q, -jnp.inf), -jnp.inf)
            best = q.max(axis=-1)
            soft = best + temperature * jax.nn.logsumexp((q - best[..., None]) / temperature, -1)
            return q, jnp.where(best > -jnp.inf, soft, 0)  # A last state may allow nothing.

        q, soft = values(sample.observation, sample.mask)
        options = actions.split(sample.action)[0]
        taken = jnp.take_along_axis(q, options[..., None], axis=-1)[..., 0]
        bonus = self.scale * jnp.clip(taken - soft, self.floor * unit, 0)
        future = values(sample.next_observation, sample.next_mask)[1]
        return sample.reward + bonus.mean(axis=-1) + sample.discount * future.mean(axis=-1)


def main(folder="runs/munchausen", steps=100_000):
    agent = MunchausenDQN()
    compiled = td.train(agent, "CartPole-v1", steps=steps, out=folder, resume=True)
    on_host = td.train(agent, td.env("CartPole-v1"), steps=steps)
    for run in [compiled, on_host, *td.train_many(agent, "CartPole-v1", seeds=[1, 2], steps=steps)]:
        print(f"Seed {run.options.seed}, {run.runner} runner: {run.evaluation}")


if __name__ == "__main__":
    main()
