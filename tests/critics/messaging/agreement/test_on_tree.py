"""Averaging on trees: against agents who act only on what reaches them, and through crashes."""

from collections import defaultdict

import networkx as nx
import numpy as np
import pytest
import transcriptions
from driving import NOT_SENT, agreed, fates
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from transcriptions import random_samples

from marlpe.critics import ConsensusLSTD, LocalTD, Network, PushSumTD, Traffic, load
from marlpe.critics.graphs.links import LOST
from marlpe.critics.messaging.agreement import on_tree
from marlpe.critics.network import topology_of

GRID = Network.grid(12, 3)
DIRECTED = Network(nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (2, 0), (3, 0), (2, 1)]))
FAULTS = [
    {},
    {"message_loss": 0.4},
    {"link_failure": 0.4},
    {"delay": 5},
    {"asleep": 0.3},
    {"message_loss": 0.3, "link_failure": 0.1, "delay": 3, "asleep": 0.1},
]


def message_by_message(network, values, patience):
    """What each agent ends with, and the traffic, by the protocol in the docs."""
    topology = topology_of(network)
    tree, n = topology.tree(), network.n_agents
    twin = dict(zip(tree.twins, tree.twins[::-1], strict=True))
    can_be_lost = topology.conditions.message_loss > 0
    heard = [{} for _ in range(n)]  # by kind and sender
    in_flight = defaultdict(list)
    owed, confirmed, last_sent = set(), set(), {}
    n_messages = n_floats = 0

    for now in range(1000):
        for i, j, (kind, content) in in_flight.pop(now, []):
            if kind == "thanks":
                confirmed.add((j, i, content))
            else:
                heard[j][kind, i] = content
                if can_be_lost and network.weights[i, j]:
                    owed.add((j, i, kind))

        means, ready = {}, []
        for i in range(n):
            children = np.flatnonzero(tree.inward.parents == i)
            if any(("sum", child) not in heard[i] for child in children):
                continue
            total = values[i] + sum(heard[i]["sum", child] for child in children)
            if ("mean", tree.outward.parents[i]) in heard[i]:
                means[i] = heard[i]["mean", tree.outward.parents[i]]
            elif i in twin:
                if ("sum", twin[i]) in heard[i]:
                    means[i] = (total + heard[i]["sum", twin[i]]) / n
            elif i in tree.roots:
                means[i] = total / n
            else:
                ready.append((i, tree.inward.parents[i], "sum", total))
            if i in twin:
                ready.append((i, twin[i], "sum", total))
            if i in means:
                told = np.flatnonzero(tree.outward.parents == i)
                ready += [(i, child, "mean", means[i]) for child in told]
        if len(means) == n:
            return np.array([means[i] for i in range(n)]), Traffic(now, n_messages, n_floats)

        outbox = defaultdict(list)
        for i, j, kind in owed:
            outbox[i, j].append(("thanks", kind))
        for i, j, kind, content in ready:
            is_due = can_be_lost and now - last_sent.get((i, j, kind), 0) >= patience
            if (i, j, kind) not in confirmed and (is_due or (i, j, kind) not in last_sent):
                outbox[i, j].append((kind, content))
        drawn = fates(network, now, 1)[0].T
        for (i, j), message in outbox.items():
            if drawn[i, j] == NOT_SENT:
                continue
            n_messages += 1
            fate = int(drawn[i, j])
            for kind, content in message:
                n_floats += np.size(content)
                if kind == "thanks":
                    owed.remove((i, j, content))
                else:
                    last_sent[i, j, kind] = now
                if fate != LOST:
                    in_flight[now + 1 + fate].append((i, j, (kind, content)))
    raise AssertionError("the agents never agreed")


@pytest.mark.parametrize("faults", FAULTS, ids=str)
@pytest.mark.parametrize(
    "network",
    [
        GRID,
        DIRECTED,
        Network.path(5),
        Network.path(4).gossip(),
        Network.changing([nx.path_graph(3), nx.Graph([(2, 3), (3, 4)])], seed=1),
    ],
    ids=repr,
)
def test_values_and_traffic_are_those_of_real_messages(network, faults, monkeypatch):
    network = network.unreliable(**faults, seed=2)
    values = np.random.default_rng(0).normal(size=(network.n_agents, 3))
    result, traffic = agreed(network, values, minimize="messages")
    expected, counted = message_by_message(network, values, 2 + 2 * faults.get("delay", 0))
    assert traffic == counted
    assert_allclose(result, expected, rtol=0, atol=1e-15)
    assert_allclose(result[0], values.mean(0), rtol=0, atol=1e-15)
    assert (result == result[0]).all()

    monkeypatch.setattr(on_tree, "_outcome", on_tree.by_messages)
    assert_array_equal(agreed(network, values, minimize="messages")[0], result)


@pytest.mark.parametrize("network", [GRID, DIRECTED], ids=repr)
def test_for_the_fewest_rounds_a_message_is_repeated_in_every_round(network):
    network = network.unreliable(message_loss=0.4, delay=2)
    values = np.ones((network.n_agents, 2))
    traffic, sparing = agreed(network, values)[1], agreed(network, values, minimize="messages")[1]
    assert traffic == message_by_message(network, values, 1)[1]
    assert traffic.rounds < sparing.rounds
    assert traffic.messages > sparing.messages


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize("delay", [1, 5])
def test_delays_leave_the_default_critics_answer_unchanged(view, delay):
    given, _ = random_samples(np.random.default_rng(0), 40, 12, 3, view)
    critics = [ConsensusLSTD(each, 3, view=view) for each in (GRID, GRID.unreliable(delay=delay))]
    for critic in critics:
        critic.update(*given)
        critic.agree()
    on_time, late = critics
    assert_array_equal(late.weights, on_time.weights)
    assert late.traffic.messages == on_time.traffic.messages
    assert late.traffic.rounds > on_time.traffic.rounds


@pytest.mark.parametrize("faults", [{}, FAULTS[-1]], ids=str)
@pytest.mark.parametrize("when", range(7))
def test_survivors_agree_on_their_own_mean_and_the_crashed_keep_their_values(when, faults):
    root = int(topology_of(GRID).tree().roots[0])
    crashes = {root: when // 2, 11: when}
    values = np.random.default_rng(0).normal(size=(12, 2))
    result, traffic = agreed(GRID.unreliable(crashes=crashes, **faults), values)
    survivors = np.setdiff1d(range(12), list(crashes))
    assert_allclose(result[survivors], [values[survivors].mean(0)] * 10, atol=1e-15)
    assert_array_equal(result[list(crashes)], values[list(crashes)])
    assert traffic.rounds > when


def test_what_was_sent_before_a_crash_is_counted():
    """Two rounds bring two sums each towards the middle of 7. Then a path of 6 starts again."""
    _, traffic = agreed(Network.path(7).unreliable(crashes={6: 2}), np.ones((7, 1)))
    assert traffic == Traffic(2 + 5, 4 + 10, 4 + 10)


def test_an_agent_counts_if_it_outlives_the_agreement():
    values = np.array([[0.0], [0.0], [3.0]])
    assert_allclose(agreed(Network.path(3).unreliable(crashes={2: 3}), values)[0], 1)
    assert_allclose(agreed(Network.path(3).unreliable(crashes={2: 2}), values)[0], values)


@pytest.mark.parametrize("view", ["shared", "own"])
@pytest.mark.parametrize("then", ["more samples", "advantages"])
def test_lstd_comes_to_the_survivors_value_after_it_has_agreed_with_all(then, view, tmp_path):
    given, full = random_samples(np.random.default_rng(0), 40, 12, 3, view)
    critic = ConsensusLSTD(GRID.unreliable(crashes={0: 7, 1: 8}), 3, gamma=0.9, view=view)
    critic.update(*given)
    critic.agree()
    assert_allclose(critic.weights[2:], [transcriptions.lstd(full, 0.9, 0, 0)] * 10)
    critic.save(tmp_path / "critic")

    critics = critic, load(tmp_path / "critic")
    for each in critics:
        if then == "advantages":
            each.advantages(*given, share=True)
        else:
            each.update(*given)
        each.agree()
    of_survivors = transcriptions.lstd([array[:, :, 2:] for array in full], 0.9, 0, 0)
    assert_allclose(critic.weights[2:], [of_survivors] * 10)
    assert_equal(*(each.state_dict() for each in critics))


def test_advantages_that_a_crash_interrupts_rest_on_the_survivors_values():
    given, _ = random_samples(np.random.default_rng(0), 40, 12, 3)
    late, early = (ConsensusLSTD(GRID.unreliable(crashes={0: when}), 3) for when in (7, 0))
    late.update(*given)
    early.update(*given)
    late.agree()
    assert not late.faulty.any()
    results = (np.array(each.advantages(*given, share=True))[..., 1:] for each in (late, early))
    assert_allclose(*results)


@pytest.mark.parametrize("kind", [ConsensusLSTD, LocalTD, PushSumTD])
@pytest.mark.parametrize("network", [Network.path(5), DIRECTED], ids=repr)
def test_survivors_who_are_cut_apart_are_refused_and_nothing_changes(kind, network):
    start = np.arange(5.0)[:, None]
    critic = kind(network.unreliable(crashes={2: 1}), 1, initial_weights=start, allow_bias=True)
    before = critic.state_dict()
    with pytest.raises(ValueError, match=r"up to round 1 leave the other agents in \d parts"):
        critic.agree()
    assert_equal(critic.state_dict(), before)
    assert critic.network.traffic == Traffic()
