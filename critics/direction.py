"""The direction in which a sample moves an agent's weights.

    z     <- gamma lam z + phi                      the trace, which restarts with each episode
    delta  = r + (gamma phi' - phi) . w             the TD error, with no phi' after termination
    g      = delta z

Arrays over agents and features are (N, d), or (d, N) when `agents_last`: loops are fastest
when the longer axis is the inner one.
"""

from marlpe._core.arrays import Floats
from marlpe._core.compiling import rule
from marlpe.critics.samples import Samples


@rule
def observe(
    samples: Samples, t: int, gamma: float, lam: float, carried: Floats, z: Floats, change: Floats
) -> tuple[float, int]:
    """Fill the traces `z` and `change` = gamma phi' - phi for time step t, all (B, V, d).

    `carried` is what the traces keep for the next step. Returns the largest |phi|^2 of the
    states and next states, and how many episodes terminated.
    """
    features, _, next_features, terminated, truncated = samples
    largest, n_ended = 0.0, 0
    for b in range(z.shape[0]):
        for v in range(z.shape[1]):
            stopped = len(terminated) > 0 and terminated[t, b, v]
            cut = len(truncated) > 0 and truncated[t, b, v]
            discount = 0.0 if stopped else gamma
            decay = 0.0 if cut else discount * lam
            size = next_size = 0.0
            for j in range(z.shape[2]):
                phi, next_phi = features[t, b, v, j], next_features[t, b, v, j]
                trace = carried[b, v, j] + phi
                z[b, v, j] = trace
                carried[b, v, j] = decay * trace
                change[b, v, j] = discount * next_phi - phi
                size += phi * phi
                next_size += next_phi * next_phi
            largest = max(largest, size, 0.0 if stopped else next_size)
            n_ended += stopped and size > 0  # an absent agent is terminated at every step
    return largest, n_ended


@rule
def td_errors(
    rewards: Floats, change: Floats, weights: Floats, agents_last: bool, delta: Floats
) -> None:
    """Fill `delta`, (B, N), from one time step's rewards, (B, N)."""
    n_copies, n_viewers, n_features = change.shape
    n_agents = delta.shape[1]
    for b in range(n_copies):
        if agents_last:
            for i in range(n_agents):
                delta[b, i] = rewards[b, i]
            for j in range(n_features):
                factor = change[b, 0, j]
                for i in range(n_agents):
                    delta[b, i] += factor * weights[j, i]
        else:
            for i in range(n_agents):
                v = min(i, n_viewers - 1)
                total = rewards[b, i]
                for j in range(n_features):
                    total += change[b, v, j] * weights[i, j]
                delta[b, i] = total


@rule
def mean_direction(delta: Floats, z: Floats, scale: float, agents_last: bool, g: Floats) -> None:
    """Fill `g` with `scale` times the mean of delta z over the copies."""
    n_copies, n_viewers, _ = z.shape
    scale /= n_copies
    for row in range(g.shape[0]):
        v = min(row, n_viewers - 1)
        for b in range(n_copies):
            factor = scale * (z[b, 0, row] if agents_last else delta[b, row])
            for column in range(g.shape[1]):
                term = factor * (delta[b, column] if agents_last else z[b, v, column])
                g[row, column] = g[row, column] + term if b else term
