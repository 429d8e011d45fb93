"""Actors of TorchRL, against that library's own rollouts."""

import multiprocessing

import numpy as np
import pytest
from acting import actor_of, assert_mean_is_zero, shown
from gymnasium import make, spaces
from numpy.testing import assert_allclose
from own_loops import episode_seeds
from scipy.stats import ks_2samp

from marlpe import BatchPolicy, TorchPolicy, evaluate
from marlpe.wrappers.policies.forms import as_policy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

torch = pytest.importorskip("torch")
multiprocessing.get_start_method()  # fixes it, or TorchRL would change it for all other tests
envs = pytest.importorskip("torchrl.envs")
modules = pytest.importorskip("torchrl.modules")
tensordict = pytest.importorskip("tensordict.nn")
nn = torch.nn
Keyed, Sequence = tensordict.TensorDictModule, tensordict.TensorDictSequential

N_EPISODES = 3
CHOICES = dict.fromkeys("ab", spaces.Discrete(3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def our_returns(env, actor):
    few = {"features": lambda states: np.ones((len(states), 1))}
    return evaluate(env, actor, episodes=N_EPISODES, **few).episode_returns


def own_rollouts(env, actor):
    with torch.no_grad(), envs.set_exploration_type(envs.ExplorationType.DETERMINISTIC):
        for seed in episode_seeds(N_EPISODES):
            start = env.reset(seed=seed)
            yield env.rollout(99, actor, auto_reset=False, tensordict=start)["next"]


def choosing(network, group=(), kind=torch.distributions.Categorical, masked=False):
    reads = (*group, "observation", "observation") if masked else (*group, "observation")
    parameters = {"logits": (*group, "logits")}
    if masked:
        parameters["mask"] = (*group, "action_mask")
    return modules.ProbabilisticActor(
        Keyed(network, [reads], [parameters["logits"]]),
        in_keys=parameters,
        out_keys=[(*group, "action")],
        distribution_class=kind,
    )


def squashing():
    network = nn.Sequential(nn.Linear(3, 2), tensordict.NormalParamExtractor())
    return modules.ProbabilisticActor(
        Keyed(network, ["observation"], ["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=modules.TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 2.0},
    )


def recurrent():
    memory = modules.LSTMModule(3, 8, in_key="observation", out_key="hidden")
    return Sequence(
        memory, Keyed(nn.Sequential(nn.Linear(8, 1), nn.Tanh()), ["hidden"], ["action"])
    )


def exploring():
    spec = envs.GymEnv("CartPole-v1").action_spec
    return Sequence(modules.QValueActor(nn.Linear(4, 2), spec=spec), modules.EGreedyModule(spec))


class Floating(nn.Linear):
    def forward(self, seen):
        return super().forward(seen.float())


@pytest.mark.parametrize(
    ("id", "make_actor"),
    [
        ("CartPole-v1", lambda: choosing(nn.Linear(4, 2), kind=modules.OneHotCategorical)),
        ("CartPole-v1", exploring),
        ("CliffWalking-v1", lambda: choosing(Floating(48, 4), kind=modules.OneHotCategorical)),
        ("Pendulum-v1", squashing),
        ("Pendulum-v1", recurrent),
    ],
)
def test_a_lone_actor_gets_the_returns_of_its_own_rollout(id, make_actor):
    actor = make_actor()
    theirs = envs.TransformedEnv(
        envs.GymWrapper(make(id, max_episode_steps=10)), envs.InitTracker()
    )
    if make_actor is recurrent:
        theirs.append_transform(actor[0].make_tensordict_primer())
    expected = [steps["reward"].sum() for steps in own_rollouts(theirs, actor)]
    assert_allclose(our_returns(lambda: make(id, max_episode_steps=10), actor), expected, rtol=1e-5)


def test_groups_of_agents_get_the_returns_of_their_own_rollout():
    tag = pytest.importorskip("mpe2.simple_adversary_v3")

    def team(name, n_inputs, n_agents):
        options = {"centralized": True, "share_params": False, "depth": 1, "num_cells": 8}
        return choosing(modules.MultiAgentMLP(n_inputs, 5, n_agents, **options), (name,))

    def make_env():
        return tag.parallel_env(max_cycles=5)

    actors = {"adversary": team("adversary", 8, 1), "agent": team("agent", 10, 2)}
    whole = Sequence(*actors.values())
    expected = [
        sum(steps[name, "reward"].sum() for name in actors) / 3
        for steps in own_rollouts(envs.PettingZooWrapper(make_env()), whole)
    ]
    assert_allclose(our_returns(make_env, whole), expected, rtol=1e-5)
    assert_allclose(our_returns(make_env, actors), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="spaces differ: give each team"):
        our_returns(make_env, actors["agent"])


def test_an_agent_of_a_group_keeps_its_state_while_it_is_idle():
    def counting(seen, count):
        count = torch.ones(seen.shape[:2], dtype=int) + (0 if count is None else count)
        return count, count

    reads = [("agents", "observation"), ("agents", "count")]
    actor = Keyed(counting, reads, [("agents", "action"), ("next", "agents", "count")])
    at_work = actor_of(actor, dict.fromkeys("ab", spaces.Discrete(9)), 2)
    at_work.act(shown([{"a": 0}, {"a": 0, "b": 0}], "ab"), 0)
    actions = at_work.act(shown([{"a": 0, "b": 0}, {"b": 0}], "ab"), 1)
    assert actions == {0: {"a": 2, "b": 1}, 1: {"b": 2}}


def test_a_function_may_call_a_network_for_several_agents():
    network = modules.MultiAgentMLP(1, 3, 2, centralized=False, share_params=False, depth=0)
    chosen = network(torch.zeros(2, 1)).argmax(-1).tolist()
    actor = actor_of(BatchPolicy(lambda seen: network(torch.tensor(seen)).argmax(-1)), CHOICES)
    with actor.acting():
        actions = actor.act(shown([dict.fromkeys("ab", np.float32([0]))], "ab"), 0)
    assert list(actions[0].values()) == chosen


def test_a_sampled_actor_draws_among_what_its_mask_allows():
    actor = choosing(nn.Identity(), ("agents",), modules.MaskedCategorical, masked=True)
    seen = {"observation": np.log([1, 3, 6]), "action_mask": np.int8([1, 1, 0])}
    observes = spaces.Dict(observation=spaces.Box(0, 2, (3,)), action_mask=spaces.MultiBinary(3))
    at_work = actor_of(TorchPolicy(actor, sample=True), CHOICES, 500, observes=observes)
    actions = [each["b"] for each in at_work.act(shown([{"b": seen}] * 500, "ab"), 0).values()]
    idle, deviations = np.hsplit(at_work.deviations(), 2)
    assert_allclose(deviations, np.eye(3)[actions] - [0.25, 0.75, 0], atol=1e-6)
    assert_mean_is_zero(deviations)
    assert not idle.any()
    assert as_policy(actor).name == "ProbabilisticActor (greedy)"
    with envs.set_exploration_type(envs.ExplorationType.RANDOM):
        assert as_policy(actor).name == "ProbabilisticActor (sampled)"


def test_a_squashed_gaussian_is_drawn_as_the_actor_draws_it():
    actor, seen = squashing(), np.float32([1, 2, 3])
    observes, torque = spaces.Box(0, 9, (3,)), spaces.Box(-2, 2, (1,))
    at_work = actor_of(TorchPolicy(actor, sample=True), {"a": torque}, 500, observes=observes)
    ours = [each["a"][0] for each in at_work.act(shown([{"a": seen}] * 500, "a"), 0).values()]
    with torch.no_grad(), envs.set_exploration_type(envs.ExplorationType.RANDOM):
        *_, theirs = actor(torch.tensor(seen).expand(500, 3))
    assert ks_2samp(ours, theirs.numpy().ravel()).pvalue > 0.01
    assert_mean_is_zero(at_work.deviations())
    assert at_work.deviations().all()


@pytest.mark.parametrize(
    ("reads", "writes", "message"),
    [
        (["observation"], "logits", "no 'action'"),
        (["observation", "goal"], "action", "nothing for"),
    ],
)
def test_an_actor_with_other_keys_is_refused(reads, writes, message):
    with pytest.raises(ValueError, match=message):
        our_returns("CartPole-v1", Keyed(nn.Identity(), reads, [writes]))


def test_an_agent_is_new_until_its_first_turn():
    class SaysIfNew(nn.Module):
        def forward(self, is_init):
            return is_init.long()

    actor = actor_of(Keyed(SaysIfNew(), ["is_init"], ["action"]), CHOICES)
    turns = [actor.act(shown([{agent: 0}], "ab"), time)[0] for time, agent in enumerate("aba")]
    assert turns == [{"a": 1}, {"b": 1}, {"a": 0}]
