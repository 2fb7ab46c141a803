"""The JAX side of networks: first weights, users' modules, running statistics and optimisers."""

import jax

from tdlearn.policies.functions import QFunction

jax.tree_util.register_dataclass(
    QFunction,
    data_fields=["weights", "scaling", "reward_unit"],
    meta_fields=["observations", "network", "dueling"],
)
