"""Two problems from practice."""

from collections.abc import Iterator

from tdlearn import checks
from tdlearn.models.mdp import MDP
from tdlearn.problems.textbook import poisson


def stock_ordering(
    capacity: int = 20,
    demand: float = 5.0,
    price: float = 8.0,
    unit_cost: float = 4.0,
    order_cost: float = 10.0,
    holding_cost: float = 0.4,
    discount: float = 0.95,
) -> MDP:
    """Order stock each morning against Poisson demand. Unmet demand is lost.

    A state is the stock on hand, and an action the units ordered, which arrive at once. Each order
    costs `order_cost` on top of its units, and each unit left overnight `holding_cost`.
    """
    capacity = checks.whole(1, 400)("capacity", capacity)
    demand = checks.real("a number from 0 to 500", lambda mean: 0 <= mean <= 500)("demand", demand)
    sales = [poisson(demand, shelf).tolist() for shelf in range(capacity + 1)]

    def outcomes(stock: int, order: int) -> Iterator[tuple[float, int, float]]:
        shelf, bill = stock + order, unit_cost * order + order_cost * (order > 0)
        for left, chance in enumerate(reversed(sales[shelf])):
            yield chance, left, price * (shelf - left) - bill - holding_cost * left

    def orders(stock: int) -> range:
        return range(capacity - stock + 1)

    return MDP.from_function(outcomes, start_state=0, actions=orders, discount=discount)


def machine_replacement(
    levels: int = 10,
    wear: float = 0.3,
    running_cost: float = 4.0,
    replacement_cost: float = 100.0,
    breakdown_cost: float = 150.0,
    discount: float = 0.95,
) -> MDP:
    """Keep or replace a machine that wears, costs more to run and breaks down ever more often.

    A state is the level of wear, from 0. Each period costs `running_cost` for each level. A
    breakdown costs `breakdown_cost` and forces a replacement. Values are costs.
    """
    worst, wear = checks.whole(2)("levels", levels) - 1, checks.fraction("wear", wear)

    def outcomes(level: int, action: str) -> Iterator[tuple[float, int, float]]:
        if action == "replace":
            yield 1.0, 0, replacement_cost
            return
        cost, breaks = running_cost * level, 0.3 * (level / worst) ** 2
        yield (1 - breaks) * (1 - wear), level, cost
        yield (1 - breaks) * wear, min(level + 1, worst), cost
        yield breaks, 0, cost + breakdown_cost + replacement_cost

    return MDP.from_function(
        outcomes, start_state=0, actions=["keep", "replace"], discount=discount, costs=True
    )
