"""What the critics take, and what they refuse."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from transcriptions import random_samples

from marlpe.critics import (
    BatchTD,
    ConsensusLSTD,
    ConsensusTD,
    CustomTD,
    LocalTD,
    Network,
    PrimalDualTD,
    PushSumTD,
    Transitions,
)

AGENTS = ("a", "b", ("c", 1))


def learned(*arguments, view="shared", **options):
    critic = ConsensusTD(Network.path(AGENTS), 2, step_size=0.1, lam=0.5, view=view, **options)
    critic.update(*arguments)
    return critic.weights


def samples(view="shared", n_copies=None):
    return random_samples(np.random.default_rng(0), 30, 3, 2, view, n_copies)[0]


def by_agent(array):
    return {agent: array[:, i] for i, agent in reversed(list(enumerate(AGENTS)))}


def test_lists_other_dtypes_and_strides():
    given = samples()
    expected = learned(*given)
    assert_array_equal(learned(*(a.tolist() for a in given)), expected)
    assert_array_equal(learned(*(np.asfortranarray(a, ">f8") for a in given)), expected)
    assert_array_equal(learned(*given[:3], *(a.astype(np.uint8) for a in given[3:])), expected)
    assert_allclose(learned(*(a.astype(np.float32) for a in given)), expected, rtol=1e-5)
    assert_array_equal(learned(Transitions(*given)), expected)


def test_tensors_equal_arrays():
    torch = pytest.importorskip("torch")
    given = samples()
    tensors = [torch.tensor(a, requires_grad=a.dtype == float) for a in given]
    assert_array_equal(learned(*tensors), learned(*given))
    assert_allclose(learned(*(t.bfloat16() for t in tensors)), learned(*given), atol=0.05)
    rows = [list(t) for t in tensors]
    assert_array_equal(learned(*rows), learned(*given))


def test_dicts_by_agent_in_any_order():
    given = samples("own")
    expected = learned(*given, view="own")
    assert_array_equal(learned(*map(by_agent, given), view="own"), expected)
    steps = [[dict(zip(AGENTS, row, strict=True)) for row in a] for a in given]
    assert_array_equal(learned(*steps, view="own"), expected)


def test_pettingzoo_dicts_in_the_shared_view():
    phi, after = np.array([1.0, 0.0]), np.array([0.0, 1.0])
    start = {"initial_weights": [1.0, 2.0]}
    live = ["a", "b"]  # the third has left, and gets 0
    arguments = dict.fromkeys(live, phi), {"a": 1, "b": 2}, dict.fromkeys(live, after)
    for flags, team in (({"a": True, "b": False}, False), ({"a": True, "b": True}, True)):
        expected = learned(phi, [1, 2, 0], after, team, **start)
        assert_array_equal(
            learned(*arguments, flags, dict.fromkeys(live, False), **start), expected
        )


@pytest.mark.parametrize("view", ["shared", "own"])
def test_transitions_are_matched_to_the_network_by_label(view):
    given, order = samples(view), [2, 0, 1]
    moved = [a[:, order] if view == "own" or k == 1 else a for k, a in enumerate(given)]
    shuffled = Transitions(*moved, agents=tuple(AGENTS[i] for i in order))
    assert_array_equal(learned(shuffled, view=view), learned(*given, view=view))
    with pytest.raises(ValueError, match="not among"):
        learned(Transitions(*given, agents=("a", "b", "z")), view=view)


def test_values_have_the_shape_of_the_features():
    weights = np.arange(6.0).reshape(3, 2)
    shared = LocalTD(Network.path(3), 2, initial_weights=weights)
    assert_array_equal(shared.value([1, 10]), [10, 32, 54])
    assert shared.value(np.ones((4, 5, 2))).shape == (4, 5, 3)
    own = LocalTD(Network.path(3), 2, initial_weights=weights, view="own", step_size=0.1)
    assert_array_equal(own.value([[[1, 0], [0, 1], [1, 1]]]), [[0, 3, 9]])
    shared.weights[:] = 0
    assert_array_equal(shared.weights, weights)
    with pytest.raises(ValueError, match=r"expected \(\.\.\., 3, 2\)"):
        own.value([1, 10])


PHI, REWARDS = np.ones((4, 2)), np.ones((4, 3))


@pytest.mark.parametrize("learner", [LocalTD, ConsensusLSTD])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (PHI, np.ones((4, 2)), PHI),
            r"rewards has shape \(4, 2\), but the network has 3 agents: expected \(4, 3\)",
        ),
        ((PHI, np.ones((4, 2, 3)), PHI), "n_copies is None"),
        ((PHI, np.ones(4), PHI), r"expected \(4, 3\). If that is the team's reward, repeat it"),
        ((PHI, 1.0, PHI), r"rewards has shape \(\)"),
        ((PHI[0], REWARDS, PHI), r"features has shape \(2,\).*expected \(4, 2\)"),
        ((np.ones((4, 3, 2)), REWARDS, PHI), "shared view"),
        ((PHI, REWARDS, PHI, False), r"terminated has shape \(\)"),
        ((PHI, REWARDS, PHI, [0, 0, 0.5, 0]), "terminated must hold only booleans"),
        ((PHI, REWARDS * [1, np.nan, 1], PHI), r"rewards\[0, 1\] is nan"),
        ((PHI, REWARDS * 1e200, PHI), "below 1e"),
        ((PHI, REWARDS, PHI * [1, np.inf], [True] * 4), r"next_features\[0, 1\] is inf"),
        ((PHI, REWARDS + 1j, PHI), "real numbers"),
        ((PHI, [["1"] * 3] * 4, PHI), "real numbers"),
        (([[1, 2], [1]], REWARDS, PHI), "rectangular"),
        ((PHI[0], {"z": 1}, PHI[0]), "key 'z'"),
        (({"a": [1, 2], "b": [1, 3]}, REWARDS[0], PHI[0]), "view='own'"),
        ((PHI,), "needs features, rewards and next_features"),
    ],
)
def test_bad_samples_are_named_and_change_nothing(learner, arguments, message):
    critic = learner(Network.path(AGENTS), 2, lam=0.5)
    critic.update(*samples())
    before = critic.state_dict()
    with pytest.raises(ValueError, match=message):
        critic.update(*arguments)
    assert_equal(critic.state_dict(), before)


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (LocalTD, {"gamma": 1.5}, "gamma must be a number from 0 to 1"),
        (LocalTD, {"step_size": 0}, "step_size must be a positive"),
        (LocalTD, {"local_steps": 2.5}, "local_steps must be a whole"),
        (LocalTD, {"view": "own"}, "step_size is needed in the own view"),
        (LocalTD, {"view": "share"}, "Did you mean 'shared'"),
        (LocalTD, {"initial_weights": [1, 2, 3]}, r"expected \(2,\) or \(3, 2\)"),
        (BatchTD, {"batch_size": 0}, "batch_size"),
        (PrimalDualTD, {"eta": -1}, "eta must be a positive"),
        (ConsensusLSTD, {"ridge": -1}, "ridge"),
        (ConsensusLSTD, {"lam": 2}, "lam"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(learner, options, message):
    with pytest.raises(ValueError, match=message):
        learner(Network.path(3), 2, **options)


def test_a_reward_for_each_copy_and_not_each_agent_is_told_its_missing_axis():
    critic, states = LocalTD(Network.ring(3), 6, n_copies=8), np.ones((25, 8, 6))
    with pytest.raises(ValueError, match=r"expected \(25, 8, 3\). If that is the team's reward"):
        critic.update(states, np.ones((25, 8)), states)


def test_sizes_past_the_limit_and_bare_graphs_are_refused():
    with pytest.raises(ValueError, match="use fewer features"):
        ConsensusLSTD(Network.path(3), 10**6)
    with pytest.raises(ValueError, match=r"Network\(graph\)"):
        ConsensusLSTD(nx.path_graph(3), 2)


def test_the_trace_ends_when_the_last_agents_are_truncated():
    critic = LocalTD(Network.path(AGENTS), 1, lam=1)
    critic.update([1], {"a": 1}, [1], truncated={"a": True})
    assert not critic.state_dict()["traces"].any()


@pytest.mark.parametrize(("view", "n_copies"), [("shared", None), ("own", None), ("own", 2)])
def test_single_steps_as_arrays_or_dicts_equal_the_block(view, n_copies):
    given, options = samples(view, n_copies), {"view": view, "n_copies": n_copies}
    arrays, dicts = (
        ConsensusTD(Network.path(AGENTS), 2, step_size=0.1, lam=0.5, **options) for _ in range(2)
    )

    def labelled(array, is_by_agent):
        if not is_by_agent:
            return dict.fromkeys(AGENTS, array)
        rows = np.moveaxis(array, int(n_copies is not None), 0)
        return dict(reversed(list(zip(AGENTS, rows, strict=True))))

    for step in zip(*given, strict=True):
        arrays.update(*step[:3], *(flag if flag.any() else None for flag in step[3:]))
        dicts.update(*(labelled(a, view == "own" or k == 1) for k, a in enumerate(step)))
    assert_array_equal(arrays.weights, learned(*given, **options))
    assert_array_equal(dicts.weights, arrays.weights)


@pytest.mark.parametrize(
    ("position", "entry", "message"),
    [
        (0, np.array([1.0, 2.0]), "differs between agents"),
        (1, "1.5", r"rewards\['b'\] must hold real numbers"),
        (1, None, r"rewards\['b'\] must hold real numbers"),
        (1, np.ones(2), "unlike shapes"),
        (1, np.ma.masked, "masked"),
        (1, np.array(1j), "must hold real numbers"),
        (3, "", r"terminated\['b'\] must hold real numbers"),
        (4, 2, "only booleans"),
    ],
)
def test_one_odd_entry_in_a_full_dict_is_named(position, entry, message):
    step = [dict.fromkeys(AGENTS, each) for each in (np.ones(2), 1.0, np.ones(2), False, False)]
    step[position]["b"] = entry
    with pytest.raises(ValueError, match=message):
        learned(*step)


@pytest.mark.parametrize(
    ("ratio", "message"),
    [(-0.5, "at least 0"), (np.nan, "ratios is nan"), (np.inf, "ratios is inf")],
)
def test_a_single_steps_ratio_is_checked(ratio, message):
    with pytest.raises(ValueError, match=message):
        learned(np.ones(2), np.ones(3), np.ones(2), None, None, ratio)


@pytest.mark.parametrize(
    "build",
    [
        lambda: PushSumTD(Network.complete(100).unreliable(message_loss=0.1), 30_000),
        lambda: LocalTD(Network.ring(3), 1, n_copies=2**28),
        lambda: ConsensusLSTD(Network.ring(3), 1, n_copies=2**28),
        lambda: CustomTD(Network.ring(3), 10**12),
    ],
)
def test_the_limit_covers_all_that_a_critic_holds(build):
    with pytest.raises(ValueError, match="the limit is"):
        build()
