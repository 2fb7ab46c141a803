"""Train agents on their defaults in four trades, and score them beside each trade's yardstick.

Run it as: python examples/trades/score.py [--trade NAME]... [--agent PPO]... [--seeds 3]
"""

import argparse

import fares
import help_desk
import infusion
import reservoir

import tdlearn as td

FIRST_SEED, EPISODES = 100, 200
DISCRETE = ["PPO", "A2C", "REINFORCE", "ACER", "PGQL", "DQN", "PQN", "SAC"]
CONTINUOUS = ["PPO", "A2C", "REINFORCE", "ACER", "SAC", "TD3", "DDPG"]
TRADES = {
    "fares": (fares.Fares, fares.reference, [*DISCRETE, "QLearning"]),
    "help-desk": (help_desk.HelpDesk, help_desk.reference, DISCRETE),
    "reservoir": (reservoir.Reservoir, reservoir.reference, CONTINUOUS),
    "infusion": (infusion.Infusion, infusion.reference, CONTINUOUS),
}


def main(trades, agents, seeds):
    for trade in trades or TRADES:
        env, reference, fitting = TRADES[trade]
        print(f"{trade}: at random {td.check(env, episodes=EPISODES).random_score:.5g}")
        print(f"  yardstick {td.evaluate(reference, env, episodes=EPISODES).mean:.5g}")
        for name in [name for name in fitting if name in (agents or fitting)]:
            agent = getattr(td, name)()
            runs = td.train_many(agent, env, seeds=seeds, seed=FIRST_SEED, progress=False)
            scores = [td.evaluate(run.policy, env, episodes=EPISODES) for run in runs]
            print(f"  {name}", *(f"{score.mean:.5g}" for score in scores), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trade", action="append", choices=TRADES)
    parser.add_argument("--agent", action="append", choices=[*DISCRETE, "QLearning", "TD3", "DDPG"])
    parser.add_argument("--seeds", type=int, default=2)
    given = parser.parse_args()
    main(given.trade, given.agent, given.seeds)
