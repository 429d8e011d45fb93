"""Compare a scripted policy with the random one on mpe2's simple_spread, and draw the result."""

import argparse

import marlpe


def head_for_landmark(i):
    """The policy of agent i: push along the axis on which landmark i is farther, and brake."""

    def act(observation):
        velocity, offset = observation[:2], observation[4 + 2 * i : 6 + 2 * i]
        aim = offset - 0.4 * velocity
        axis = int(abs(aim[1]) > abs(aim[0]))
        return 0 if abs(aim[axis]) < 0.1 else 1 + 2 * axis + int(aim[axis] > 0)

    return act


scripted = {f"agent_{i}": head_for_landmark(i) for i in range(3)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--plot", default="comparison.png")
    options = parser.parse_args()

    policies = {"random": "random", "scripted": scripted}
    comparison = marlpe.compare(
        "mpe/simple_spread", policies, gamma=0.95, episodes=options.episodes
    )
    print(comparison)
    comparison.plot().savefig(options.plot)
