"""The four promises of a critic, as a suite that any critic can be put through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import networkx as nx
import numpy as np

from marlpe._core import checks
from marlpe._core.arrays import Floats
from marlpe._core.errors import DivergenceError
from marlpe._core.transitions import Transitions
from marlpe.critics.base.critic import Critic
from marlpe.critics.base.saving import is_ours, settings_of
from marlpe.critics.checkpoint import load
from marlpe.critics.network import Network

_D = 3  # features
_T = 240  # time steps
_MOST_PASSES = 50  # over the samples, for a critic that gathers large batches
_LONG_PATH = 300


def check_critic(
    make: Callable[..., Critic],
    *,
    views: Sequence[str] = checks.VIEWS,
    copies: Sequence[int | None] = (None, 2),
    gamma: float = 0.9,
    seed: int = 0,
) -> None:
    """Raise `AssertionError`, naming the promise, if the critics that `make` builds break one.

    1. Information travels between neighbours only, one hop for each counted round.
    2. How samples are cut into calls, and saving and loading between them, changes nothing.
    3. Bad input and blow-ups raise, and leave the critic as it was.
    4. Networks that would give a wrong answer are refused, unless `allow_bias=True`.

    Args:
        make: `(network, n_features, *, gamma, view, n_copies, allow_bias) -> critic`, such as a
            class or `partial(LocalTD, step_size=0.1)`. Features are no longer than 1.
        views: the views to check. A TD critic without a step size serves only "shared".
        copies: the values of `n_copies` to check.
        gamma: what `make` gets. A critic with `average_reward` needs 1.
    """
    for view in [views] if isinstance(views, str) else views:
        for n_copies in copies:
            trial = _Trial(make, view, n_copies, gamma, np.random.default_rng(seed))
            for promise in (_locality, _agreement, _cuts, _bad_input, _blow_up, _refusals):
                promise(trial)
        _hard_networks(trial)


@dataclass
class _Trial:
    """Critics of one view and number of copies, and random samples for them."""

    make: Callable[..., Critic]
    view: str
    n_copies: int | None
    gamma: float
    rng: np.random.Generator
    network: Network = field(default_factory=lambda: Network(nx.lollipop_graph(3, 2)))

    def critic(self, network: Network | None = None, allow_bias: bool = False) -> Critic:
        common = {"gamma": self.gamma, "view": self.view, "n_copies": self.n_copies}
        return self.make(network or self.network, _D, **common, allow_bias=allow_bias)

    def samples(self, n_agents: int = 5) -> Transitions:
        lead = (_T,) if self.n_copies is None else (_T, self.n_copies)
        viewers = (*lead, n_agents) if self.view == "own" else lead
        features, next_features = self.rng.uniform(-1, 1, (2, *viewers, _D)) / np.sqrt(_D)
        rewards = self.rng.random((*lead, n_agents)) + np.linspace(0, 3, n_agents)
        terminated, truncated = self.rng.random((2, *viewers)) < 0.1
        return Transitions(features, rewards, next_features, terminated, truncated)

    def values(self, critic: Critic) -> Floats:
        """Each agent's values of the unit vectors, (d, N)."""
        units = np.eye(_D)
        if self.view == "own":
            units = units[:, None].repeat(critic.network.n_agents, axis=1)
        return critic.value(units)

    def require(self, holds: Any, promise: int, fault: str) -> None:
        if not holds:
            mode = f"view={self.view!r}, n_copies={self.n_copies}, {self.network!r}"
            raise AssertionError(f"promise {promise} is broken ({mode}): {fault}")

    def require_error(self, call: Callable[[], Any], word: str, promise: int, what: str) -> None:
        try:
            call()
        except ValueError as error:
            self.require(word in str(error), promise, f"the error for {what} lacks {word!r}")
        else:
            self.require(False, promise, f"{what} raised no ValueError")


def _locality(trial: _Trial) -> None:
    """A change in one agent's rewards moves at most one hop along a path in each round."""
    network = Network.path(_LONG_PATH)
    samples = trial.samples(_LONG_PATH)
    changed = replace(samples, rewards=samples.rewards + 5 * (np.arange(_LONG_PATH) == 0))
    for n_steps, agrees in product((1, 7, 101), (False, True)):
        critics = trial.critic(network), trial.critic(network)
        for critic, stream in zip(critics, (samples, changed), strict=True):
            critic.update(stream[:n_steps])
            if agrees:
                critic.agree(tol=0.9)  # so rough that it takes fewer rounds than the path is long
        rounds = critics[0].traffic.rounds
        try:
            moved = (trial.values(critics[0]) != trial.values(critics[1])).any(axis=0)
        except ValueError:
            if agrees:
                raise
            continue  # it answers only after an agreement
        hops = np.flatnonzero(moved).max(initial=0)
        trial.require(hops <= rounds, 1, f"a reward travelled {hops} hops in {rounds} rounds")
        trial.require(critics[0].traffic.rounds == rounds, 1, "reading values took rounds")


def _agreement(trial: _Trial) -> None:
    """After `agree` all agents hold the same, and every agent's rewards have counted alike."""
    samples = trial.samples()

    def learned(bonus: Floats, passes: int) -> Floats:
        critic = trial.critic()
        for _ in range(passes):
            critic.update(replace(samples, rewards=samples.rewards + bonus))
        critic.agree()
        values = trial.values(critic)
        spread = np.ptp(values, axis=1).max()
        trial.require(spread <= 1e-5 * np.abs(values).max(), 1, "agents differ after agree()")
        return values

    for passes in (1, _MOST_PASSES):
        plain = learned(np.zeros(5), passes)
        effects = np.array([learned(bonus, passes) - plain for bonus in np.eye(5)])
        sizes = np.abs(effects).max(axis=(1, 2))
        if sizes.any():
            break
    heard = sizes.min() > 1e-6 * np.abs(plain).max()
    trial.require(heard, 1, f"the rewards of agent {sizes.argmin()} never reach the others")
    if trial.view == "shared":
        # Push-sum, and schemes that round their messages, are not exact.
        alike = np.ptp(effects, axis=0).max() <= 0.2 * sizes.max()
        trial.require(alike, 4, "some agents' rewards count for more than others'")


def _cuts(trial: _Trial) -> None:
    samples = trial.samples()
    whole, cut = trial.critic(), trial.critic()
    whole.update(samples)
    functions = {name: value for name, value in settings_of(cut).items() if _is_users(value)}
    ends = [0, 0, 1, *np.sort(trial.rng.integers(2, _T, 6)), _T]
    with TemporaryDirectory() as folder:
        for turn, (start, stop) in enumerate(pairwise(ends)):
            part = samples[start:stop]
            arrays = part.features, part.rewards, part.next_features
            if stop - start == 1:
                cut.update(*(a[0] for a in (*arrays, part.terminated, part.truncated)))
            else:
                cut.update(part)
            if turn % 2:
                cut.save(Path(folder, "critic.npz"))
                cut = load(Path(folder, "critic.npz"), **functions)
            else:
                state = cut.state_dict()
                cut = trial.critic()
                cut.load_state_dict(state)
    whole.agree()
    cut.agree()
    same = np.allclose(trial.values(cut), trial.values(whole), rtol=1e-9, atol=1e-12)
    trial.require(same, 2, "cutting the samples into calls, with saves between, changed the values")
    trial.require(cut.traffic == whole.traffic, 2, "cutting the samples changed the traffic")


def _bad_input(trial: _Trial) -> None:
    samples = trial.samples()
    critic = trial.critic()
    critic.update(samples[:33])
    before = critic.state_dict()
    for name in ("features", "rewards", "next_features", "terminated", "truncated"):
        good = getattr(samples, name)
        faults = {"a wrong shape": good[..., :-1]}
        for value in (np.nan, np.inf):
            faults[str(value)] = good.astype(float)
            faults[str(value)].flat[-1] = value
        for fault, bad in faults.items():
            batch = replace(samples, **{name: bad})
            what = f"{fault} in {name}"
            trial.require_error(partial(critic.update, batch), name, 3, what)
            trial.require(_is_unchanged(critic, before), 3, f"{what} changed the critic")


def _blow_up(trial: _Trial) -> None:
    samples = trial.samples()
    critic = trial.critic()
    critic.update(samples[:33])
    before = critic.state_dict()
    huge = replace(
        samples, features=samples.features * 1e4, next_features=samples.next_features * 1e4
    )
    try:
        critic.update(huge)
    except DivergenceError:
        trial.require(_is_unchanged(critic, before), 3, "a blow-up changed the critic")
    else:
        critic.agree()
        trial.require(np.abs(trial.values(critic)).max() < 1e6, 3, "a blow-up raised nothing")


def _refusals(trial: _Trial) -> None:
    network = Network(nx.Graph([(0, 1), (2, 3)]))
    trial.require_error(partial(trial.critic, network), "disconnected", 4, "a network in two parts")
    trial.critic(network, allow_bias=True).update(trial.samples(4))


def _hard_networks(trial: _Trial) -> None:
    """On each of these a critic must either keep its promises or refuse."""
    directed = Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)]))
    failing = trial.network.unreliable(link_failure=0.2)
    lossy = trial.network.unreliable(message_loss=0.2)
    star = nx.to_numpy_array(nx.star_graph(4)) + np.eye(5)
    favours_hub = Network.from_weights(star / star.sum(1, keepdims=True))
    for network in (directed, failing, lossy, favours_hub):
        try:
            trial.critic(network)
        except ValueError:
            trial.critic(network, allow_bias=True).update(trial.samples())
        else:
            _agreement(replace(trial, network=network))
            _cuts(replace(trial, network=network))


def _is_users(setting: Any) -> bool:
    return callable(setting) and not is_ours(type(setting))


def _is_unchanged(critic: Critic, before: dict[str, Any]) -> bool:
    return all(np.array_equal(value, before[name]) for name, value in critic.state_dict().items())
