"""The papers' rules, written out agent by agent. Nothing here uses marlpe.

Samples are (T, B, N, d) features, (T, B, N) rewards and (T, B, N) flags: in the shared view every
agent simply has the same features. `step(k)` is the step size at time step k.
"""

from functools import cache

import numpy as np


def metropolis(graph):
    n = len(graph)
    weights = np.zeros((n, n))
    for i in range(n):
        for j in graph[i]:
            weights[i, j] = 1 / (1 + max(graph.degree[i], graph.degree[j]))
        weights[i, i] = 1 - weights[i].sum()
    return weights


class Directions:
    """g(t, i, w): agent i's mean over the copies of delta z. Call it once for each t and i."""

    def __init__(self, samples, gamma, lam, ratios=None):
        self.phi, self.rewards, self.next_phi, self.terminated, self.truncated = samples
        self.gamma, self.lam = gamma, lam
        self.ratios = np.ones(self.phi.shape[:2]) if ratios is None else ratios
        self.z = np.zeros(self.phi.shape[1:])

    def __call__(self, t, i, w):
        directions = []
        for b in range(self.phi.shape[1]):
            if t > 0 and (self.terminated[t - 1, b, i] or self.truncated[t - 1, b, i]):
                self.z[b, i] = 0
            self.z[b, i] = self.gamma * self.lam * self.z[b, i] + self.phi[t, b, i]
            self.z[b, i] *= self.ratios[t, b]
            future = 0 if self.terminated[t, b, i] else self.gamma * self.next_phi[t, b, i] @ w
            delta = self.rewards[t, b, i] + future - self.phi[t, b, i] @ w
            directions.append(delta * self.z[b, i])
        return np.mean(directions, axis=0)


_weights_of = cache(metropolis)


def _mix(graph, w):
    weights = _weights_of(graph)
    return [sum(weights[i, j] * w[j] for j in [i, *graph[i]]) for i in range(len(w))]


def consensus(graph, g, w, n_steps, step):
    for t in range(n_steps):
        mixed = _mix(graph, w)
        w = [mixed[i] + step(t) * g(t, i, w[i]) for i in range(len(w))]
    return np.array(w)


def local(graph, g, w, n_steps, step, local_steps):
    for t in range(n_steps):
        w = [w[i] + step(t) * g(t, i, w[i]) for i in range(len(w))]
        if (t + 1) % local_steps == 0:
            w = _mix(graph, w)
    return np.array(w)


def batch(graph, g, w, n_steps, step, batch_size):
    for first in range(0, n_steps - batch_size + 1, batch_size):
        times = range(first, first + batch_size)
        means = [np.mean([g(t, i, w[i]) for t in times], axis=0) for i in range(len(w))]
        w = _mix(graph, [w[i] + step(times[-1]) * means[i] for i in range(len(w))])
    return np.array(w)


def primal_dual(graph, g, w, n_steps, step, eta):
    u = [np.zeros_like(each) for each in w]
    for t in range(n_steps):
        new_w, new_u = [], []
        for i in range(len(w)):
            apart = graph.degree[i] * w[i] - sum(w[j] for j in graph[i])
            apart_dual = graph.degree[i] * u[i] - sum(u[j] for j in graph[i])
            new_w.append(w[i] + step(t) * (g(t, i, w[i]) - eta * apart - eta * apart_dual))
            new_u.append(u[i] + step(t) * eta * apart)
        w, u = new_w, new_u
    return np.array(w)


def tracking(graph, g, w, n_steps, step, laziness):
    def mix(vectors):
        pairs = zip(vectors, _mix(graph, vectors), strict=True)
        return [laziness * own + (1 - laziness) * mixed for own, mixed in pairs]

    agents = range(len(w))
    y = previous = [np.zeros_like(each) for each in w]
    for t in range(n_steps):
        mixed_w, mixed_y = mix(w), mix(y)
        w = [mixed_w[i] + step(t) * y[i] for i in agents]
        new = [g(t, i, w[i]) for i in agents]
        y, previous = [mixed_y[i] + new[i] - previous[i] for i in agents], new
    return np.array(w)


def corrected(graph, g, v, n_steps, step, local_steps):
    agents = range(len(v))
    c = [np.zeros_like(each) for each in v]
    for t in range(n_steps):
        v = [v[i] + step(t) * (g(t, i, v[i]) + c[i]) for i in agents]
        if (t + 1) % local_steps == 0:
            mixed = _mix(graph, v)
            w = [(v[i] + mixed[i]) / 2 for i in agents]
            c, v = [c[i] + (w[i] - v[i]) / (step(t) * local_steps) for i in agents], w
    return np.array(v)


def push_sum(graph, g, x, n_steps, step, arrives=lambda t, sender, hearer: True):
    """With running sums, message by message, on a directed graph."""
    agents, d = range(len(x)), len(x[0])
    held = [np.append(each, 1.0) for each in x]
    sent, got = np.zeros((len(x), d + 1)), np.zeros((len(x), len(x), d + 1))
    for t in range(n_steps):
        for i in agents:
            held[i] = held[i] + np.append(step(t) * g(t, i, held[i][:d] / held[i][d]), 0)
            held[i] = held[i] / (1 + graph.out_degree[i])
            sent[i] += held[i]
        for sender, hearer in graph.edges:
            if arrives(t, sender, hearer):
                held[hearer] = held[hearer] + sent[sender] - got[sender, hearer]
                got[sender, hearer] = sent[sender]
    return np.array([each[:d] / each[d] for each in held])


def tdc(graph, samples, ratios, gamma, step, aux_step):
    """One copy, no traces."""
    phis, rewards, next_phis, terminated, _ = (array[:, 0] for array in samples)
    w = h = list(np.zeros(phis.shape[1:]))
    for t, rho in enumerate(ratios):
        new_w, new_h = _mix(graph, w), _mix(graph, h)
        for i, phi in enumerate(phis[t]):
            future = gamma * next_phis[t, i] * (not terminated[t, i])
            delta = rewards[t, i] + future @ w[i] - phi @ w[i]
            new_w[i] = new_w[i] + step(t) * rho * (delta * phi - future * (phi @ h[i]))
            new_h[i] = new_h[i] + aux_step(t) * (rho * delta - phi @ h[i]) * phi
        w, h = new_w, new_h
    return np.array(w)


def average_reward(graph, phis, rewards, next_phis, step):
    """Local steps, then mixing, at every sample. Returns the weights and the rates."""
    w, mu = list(np.zeros((len(graph), phis.shape[1]))), [0.0] * len(graph)
    for phi, r, next_phi in zip(phis, rewards, next_phis, strict=True):
        delta = [r[i] - mu[i] + next_phi @ w[i] - phi @ w[i] for i in graph]
        w = _mix(graph, [w[i] + step * delta[i] * phi for i in graph])
        mu = _mix(graph, [(1 - step) * mu[i] + step * r[i] for i in graph])
    return np.array(w), np.array(mu)


def lstd(samples, gamma, lam, ridge, forget=1):
    """Centralized LSTD on all agents' and copies' samples."""
    phi, rewards, next_phi, terminated, truncated = samples
    d = phi.shape[-1]
    matrix, target = np.zeros((d, d)), np.zeros(d)
    for b, i in np.ndindex(rewards.shape[1:]):
        z = np.zeros(d)
        for t in range(len(phi)):
            z = gamma * lam * z + phi[t, b, i]
            future = 0 if terminated[t, b, i] else gamma * next_phi[t, b, i]
            weight = forget ** (len(phi) - 1 - t)
            matrix += weight * (np.outer(z, phi[t, b, i] - future) + ridge * np.eye(d))
            target += weight * z * rewards[t, b, i]
            if terminated[t, b, i] or truncated[t, b, i]:
                z = np.zeros(d)
    return np.linalg.solve(matrix, target)


def random_samples(rng, n_steps, n_agents, d, view="shared", n_copies=None):
    """Unlike rewards, as the arguments of `update` and in the full form above."""
    shape = (n_steps, n_copies or 1, n_agents if view == "own" else 1)
    phi, next_phi = rng.normal(size=(2, *shape, d)) / np.sqrt(d)
    rewards = rng.normal(size=(*shape[:2], n_agents)) + 3 * np.arange(n_agents)
    terminated, truncated = rng.random((2, *shape)) < 0.1
    arrays = phi, rewards, next_phi, terminated, truncated
    full = [np.broadcast_to(a, rewards.shape + a.shape[3:]) for a in arrays]
    given = [a if view == "own" or a is rewards else a[:, :, 0] for a in arrays]
    return [np.ascontiguousarray(a if n_copies else a[:, 0]) for a in given], full
