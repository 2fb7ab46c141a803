"""An agent written outside the package, which only keeps the last block that it was given."""

import jax.numpy as jnp
from toys import train

import tdlearn as td


class Tape(td.Agent):
    """Takes action 1 at the start of each episode and 0 afterwards, by way of its carry."""

    length: int = 24

    def block_length(self, num_envs):
        return self.length

    def start(self, task, key):
        return task.blank_block(self.length)

    def draw(self, task, key):
        return jnp.zeros((self.length, task.num_envs)), ()

    def actor(self, state):
        return state

    def first_carry(self, task):
        return jnp.int32(1)

    def act(self, actor, observation, mask, noise, carry):
        return carry, jnp.zeros_like(carry)

    def learn(self, task, state, block, noise, due):
        return block, {"updates": jnp.int32(1)}

    def policy(self, task, actor):
        return actor


def first_block(env, **options):
    return train(Tape(), env, steps=1, **options).last_policy
