"""What masks hide from a curious neighbour, what they cost, and where they are refused."""

from fractions import Fraction
from functools import partial
from unittest.mock import patch

import networkx as nx
import numpy as np
import pytest
from driving import agreed
from numpy.testing import assert_allclose, assert_array_equal
from transcriptions import random_samples

from marlpe.critics import ConsensusLSTD, CustomTD, LocalTD, Network, NeuralTD, Traffic, load
from marlpe.critics.catalogue import CRITICS
from marlpe.critics.messaging.agreement import masks, on_tree
from marlpe.critics.messaging.agreement.post import Post

GRID = Network.grid(9)  # agent 0 is in a corner, beside 1 and 3, and sends its sum to 1
N_STEPS = 6
STATES = np.eye(N_STEPS)
REWARDS = np.random.default_rng(0).normal(size=(N_STEPS, 9))


@pytest.fixture
def wire(monkeypatch):
    """Each message that is carried, with its sender and its receiver."""
    messages = []
    carry = Post.carry

    def tapped(post, senders, receivers, sent):
        messages.extend(zip(senders, receivers, sent.copy(), strict=True))
        return carry(post, senders, receivers, sent)

    monkeypatch.setattr(Post, "carry", tapped)
    return messages


def agree(network):
    """Each state is visited once, so that an agent's own weights are its rewards."""
    critic = ConsensusLSTD(network, N_STEPS, gamma=0)
    critic.update(STATES, REWARDS, STATES)
    critic.agree()
    return critic.weights[0]


def share(network):
    """With values of zero, an agent's own advantages are its rewards."""
    critic = ConsensusLSTD(network, N_STEPS, gamma=0)
    return critic.advantages(STATES, REWARDS, STATES, share=True)[0][:, 0]


def unmasked_by(spies, wire):
    """Agent 0's sum, less every mask whose key these agents have seen."""
    seen = [(i, j, content) for i, j, content in wire if 0 in (i, j) and {i, j} & spies]
    (amount,) = (content for i, _, content in seen if i == 0 and isinstance(content, int))
    for sender, _, key in seen:
        if isinstance(key, bytes):
            amount += masks.mask(key, N_STEPS) * (1 if sender == 0 else -1)
    return amount % masks.modulus(N_STEPS)


@pytest.mark.parametrize("call", [agree, share])
def test_a_curious_neighbour_reads_an_agents_rewards_only_without_masks(call, wire):
    with patch.object(on_tree, "_outcome", on_tree.by_messages):  # as between processes
        assert_allclose(call(GRID), REWARDS.mean(1))
    (heard,) = (content for i, j, content in wire if (i, j) == (0, 1))
    assert_allclose(heard, REWARDS[:, 0])

    guesses = []
    for _ in range(2):
        wire.clear()
        assert_allclose(call(GRID.masked()), REWARDS.mean(1))
        guesses.append(unmasked_by({1}, wire))

    # Its guess is right in half its bits, as a coin is, and the same seed does not repeat it.
    truth = masks.encoded(REWARDS[:, 0]) % masks.modulus(N_STEPS)
    n_bits = N_STEPS * masks.VALUE_WORDS * 64
    for other in (truth, guesses[1]):
        assert (guesses[0] ^ other).bit_count() / n_bits == pytest.approx(0.5, abs=0.04)

    # The attack is sound: it works once the other neighbour joins in.
    together = np.array([unmasked_by({1, 3}, wire)], dtype=object)
    assert_allclose(masks.decoded(together, N_STEPS)[0], REWARDS[:, 0])


def test_masks_take_one_more_round_and_all_that_they_send_is_counted(wire):
    values = REWARDS.T
    plain = agreed(GRID, values)[1]
    traffic = agreed(GRID.masked(), values)[1]
    sizes = {bytes: lambda key: len(key) // 8, int: lambda _: 34 * N_STEPS, np.ndarray: len}
    floats = sum(sizes[type(content)](content) for _, _, content in wire)
    assert traffic == Traffic(plain.rounds + 1, len(wire), floats)
    assert len(wire) == plain.messages + 12
    assert all(0 <= each < 2 ** (34 * 64 * N_STEPS) for *_, each in wire if isinstance(each, int))
    # With a crash that never comes, the traffic is found round by round.
    assert agreed(GRID.unreliable(crashes={4: 99}).masked(), values)[1] == traffic


@pytest.mark.parametrize(
    "network",
    [
        Network.ring(4),
        Network(nx.cycle_graph(4, nx.DiGraph)).unreliable(message_loss=0.5, delay=2),
        Network.complete(4).gossip().unreliable(message_loss=0.3, asleep=0.2),
    ],
    ids=repr,
)
def test_masks_cancel_exactly_at_any_scale(network):
    scales = 10.0 ** np.arange(-320, 100, 20)
    values = np.random.default_rng(0).normal(size=(4, len(scales))) * scales
    values = np.column_stack([values, [1e99, 1e-99, -1e99, 0], np.zeros(4)])
    exact = [float(sum(map(Fraction, column))) / 4 for column in values.T]
    assert_array_equal(agreed(network.masked(), values)[0], [exact] * 4)


def test_the_largest_floats_fit():
    values = np.array([np.finfo(float).max, -np.finfo(float).max, 5e-324, -5e-324])
    amounts = np.array([masks.encoded(values)], dtype=object)
    assert_array_equal(masks.decoded(amounts, 4), [values])


@pytest.mark.parametrize("view", ["shared", "own"])
def test_survivors_of_a_masked_critic_agree_also_after_loading(view, tmp_path):
    given, _ = random_samples(np.random.default_rng(0), 30, 9, 2, view)
    network = GRID.unreliable(crashes={4: 2}, message_loss=0.2)
    plain, masked = (ConsensusLSTD(each, 2, view=view) for each in (network, network.masked()))
    for critic in (plain, masked):
        critic.update(*given)
    masked.save(tmp_path / "critic")
    loaded = load(tmp_path / "critic")
    for critic in (plain, masked, loaded):
        critic.agree()
    assert_allclose(masked.weights, plain.weights, rtol=1e-12)
    assert_array_equal(loaded.weights, masked.weights)
    assert loaded.traffic == masked.traffic


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Network.ring(["a", "b"]), "agent 'a', which has only one neighbour:"),
        (Network(nx.lollipop_graph(3, 1)), "agent 3, which has only one neighbour:"),
        (Network.ring(5).unreliable(crashes={0: 9}), "agent 1, .* after the crash in round 9"),
    ],
)
def test_an_agent_with_one_neighbour_is_refused(network, message):
    with pytest.raises(ValueError, match=message):
        ConsensusLSTD(network.masked(), 1, allow_bias=True)


def test_an_agent_alone_sends_nothing():
    result, traffic = agreed(Network.ring(1).masked(), np.ones((1, 2)))
    assert (result.tolist(), traffic) == ([[1, 1]], Traffic())


@pytest.mark.parametrize("name", sorted(CRITICS.keys() - {"lstd"} | {"custom"}))
def test_learners_that_show_their_weights_are_refused(name):
    with pytest.raises(ValueError, match="shows its weights.*local_steps=None"):
        CRITICS.get(name, CustomTD)(GRID.masked(), 1, allow_bias=True)


@pytest.mark.parametrize("kind", [LocalTD, partial(NeuralTD, rollout=16, epochs=1)])
def test_learners_that_only_average_are_served(kind):
    if kind is not LocalTD:
        pytest.importorskip("torch")
    given, _ = random_samples(np.random.default_rng(0), 16, 9, 2)
    critics = [kind(each, 2, local_steps=None) for each in (GRID, GRID.masked())]
    for critic in critics:
        critic.update(*given)
        critic.agree()
    assert_allclose(*(critic.value(given[0]) for critic in critics), rtol=1e-4)
