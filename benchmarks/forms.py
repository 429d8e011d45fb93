"""`ConsensusTD.update` on each form of input, against the NumPy lines that it replaces there."""

from functools import partial

import numpy as np
from timing import heading, row, seconds

from marlpe.critics import ConsensusTD, CustomTD, Harmonic, Network

GAMMA, STEP, N, D = 0.95, 0.05, 9, 36
AGENTS = [f"agent_{i}" for i in range(N)]


class MyConsensus(CustomTD):
    def learn(self, kept, g, step):
        return kept

    def merge(self, kept, heard, g, step):
        return (heard[0] + step.size * g,)


def plain(w, k, phi, rewards, after):
    return np.outer(STEP * (rewards + w @ (GAMMA * after - phi)), phi)


def scheduled(w, k, phi, rewards, after):
    return np.outer(5 / (k + 100) * (rewards + w @ (GAMMA * after - phi)), phi)


def weighted(w, k, phi, rewards, after, terminated, truncated, ratio):
    return np.outer(STEP * ratio * (rewards + w @ (GAMMA * after - phi)), phi)


def from_dicts(w, k, phi, rewards, after, terminated, truncated):
    rewards, gamma = np.array([rewards[a] for a in AGENTS]), GAMMA * (not all(terminated.values()))
    return np.outer(STEP * (rewards + w @ (gamma * after - phi)), phi)


def own_view(w, k, phi, rewards, after):
    return STEP * (rewards + np.einsum("id,id->i", w, GAMMA * after - phi))[:, None] * phi


def copies(w, k, phi, rewards, after):
    return STEP / len(phi) * (rewards + (GAMMA * after - phi) @ w.T).T @ phi


def with_numpy(change, mix, d, stream):
    w = np.zeros((len(mix), d))
    for k, step in enumerate(stream):
        w = mix @ w + change(w, k, *step)
    return w


def with_marlpe(critic, stream):
    for step in stream:
        critic.update(*step)
    return critic.weights


def steps(count, *shape, n_copies=None):
    rng, lead = np.random.default_rng(0), (n_copies,) if n_copies else ()
    phi = rng.normal(size=(count + 1, *lead, *shape)) / np.sqrt(shape[-1])
    return list(zip(phi[:-1], rng.random((count, *lead, N)), phi[1:], strict=True))


def forms():
    """Each form's NumPy lines, the critic's settings, and the arguments of each call."""
    shared, going = steps(1000, D), dict.fromkeys(AGENTS, False)
    dicts = [(x, dict(zip(AGENTS, r.tolist(), strict=True)), y, going, going) for x, r, y in shared]
    yield "arrays", plain, {}, shared
    yield "`Harmonic` steps", scheduled, {"step_size": Harmonic(5, 100)}, shared
    yield "a schedule of your own", scheduled, {"step_size": lambda k: 5 / (k + 100)}, shared
    yield "own view", own_view, {"view": "own"}, steps(1000, N, D)
    yield "dicts of rewards and flags", from_dicts, {}, dicts
    yield "a ratio", weighted, {}, [(*step, None, None, 0.5) for step in shared]
    yield "the same scheme as a `CustomTD`", plain, {"kind": MyConsensus}, shared
    for n_copies, d in [(16, D), (128, D), (128, 346)]:
        stream = steps(50, d, n_copies=n_copies)
        yield f"{n_copies} copies, d = {d}", copies, {"n_copies": n_copies}, stream


if __name__ == "__main__":
    heading(f"One step a call, N = {N}, d = {D}", "form", "microseconds", "times NumPy")
    network = Network.ring(AGENTS)
    for name, change, settings, stream in forms():
        d, kind = stream[0][0].shape[-1], settings.pop("kind", ConsensusTD)
        critic = kind(network, d, gamma=GAMMA, **{"step_size": STEP} | settings)
        theirs = partial(with_numpy, change, network.weights.toarray(), d, stream)
        ours = partial(with_marlpe, critic, stream)
        np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-10)
        theirs, ours = seconds(theirs, ours)
        row(name, f"{ours / len(stream) * 1e6:.1f}", f"{theirs / ours:.2f}")
