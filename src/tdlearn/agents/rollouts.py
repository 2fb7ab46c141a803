"""What the agents that learn from fresh rollouts share."""

from typing import ClassVar

from tdlearn.agents.neural import NeuralAgent, check_burst
from tdlearn.agents.settings import setting
from tdlearn.checks import optional, whole

_SHORTEST = 4


class RolloutAgent(NeuralAgent):
    """A block is a rollout. By default it has the same size for any number of environments."""

    default_num_envs: ClassVar[int] = 16
    default_rollout_steps: ClassVar[int] = 128

    rollout_length: int | None = setting(
        None, optional(whole(1, 10**7)), "steps for each environment; none: the agent's usual total"
    )

    def block_length(self, num_envs: int) -> int:
        length = self.rollout_length or max(_SHORTEST, -(-self.default_rollout_steps // num_envs))
        check_burst(length * num_envs * self.passes(), "Lower rollout_length, num_envs or epochs.")
        return length

    def passes(self) -> int:
        """How often it learns from each step of a rollout."""
        return 1
