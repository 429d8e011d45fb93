"""`TorchPolicy`, against functions of one observation and against chances worked out by hand."""

from functools import partial

import numpy as np
import pytest
from acting import actor_of, assert_mean_is_zero, shown
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from rollouts import played, with_space

from marlpe import BatchPolicy, PolicyError, TorchPolicy, evaluate
from marlpe.envs import Navigation
from marlpe.wrappers.policies.forms import as_policy

torch = pytest.importorskip("torch")
nn, D = torch.nn, torch.distributions

THREE = spaces.Discrete(3, start=5)
PLANE = spaces.Box(-9, 9, (2,))
CHANCES = torch.tensor([0.1, 0.3, 0.6])
COPIES = 1000


def constant(output):
    return lambda seen: output.expand(len(seen), *output.shape)


def drawn(network, space, mask=None, n_copies=COPIES, seed=0, **options):
    """The actions of two agents in two steps, (4 B, *action), and their deviations."""
    actor = actor_of(TorchPolicy(network, **options), {"a": space, "b": space}, n_copies, seed)
    observed = shown([{"a": 0, "b": 0}] * n_copies, "ab", {"action_mask": mask})
    actions, deviations = [], []
    for time in range(2):
        actions.append([list(each.values()) for each in actor.act(observed, time).values()])
        deviations.append(actor.deviations())
    actions = np.swapaxes(actions, 0, 1).reshape(4 * n_copies, *space.shape)
    if deviations[0] is None:
        return actions, None
    return actions, np.swapaxes(deviations, 0, 1).reshape(len(actions), -1)


@pytest.mark.parametrize(
    "network",
    [
        constant(CHANCES.log() + 3),
        lambda seen: D.Categorical(constant(CHANCES)(seen)),
        lambda seen: D.OneHotCategorical(constant(CHANCES)(seen)),
    ],
)
@pytest.mark.parametrize(
    ("mask", "chances"), [(None, [0.1, 0.3, 0.6]), (np.int8([1, 1, 0]), [0.25, 0.75, 0])]
)
def test_a_choice_has_the_chances_that_the_mask_leaves(network, mask, chances):
    actions, deviations = drawn(network, THREE, mask, sample=True)
    assert_allclose(deviations, np.eye(3)[actions - 5] - chances, atol=1e-6)
    assert_mean_is_zero(deviations)
    by_agent_and_step = actions.reshape(COPIES, 4)
    assert abs(np.corrcoef(by_agent_and_step.T) - np.eye(4)).max() < 4 / COPIES**0.5
    greedy, deviations = drawn(network, THREE, mask, n_copies=1)
    assert set(greedy) == {5 + np.argmax(chances)}
    assert deviations is None


@pytest.mark.parametrize(
    ("space", "network"),
    [
        (spaces.MultiDiscrete([2, 2]), constant(torch.tensor([0.2, 0.8, 0.7, 0.3]).log())),
        (spaces.MultiBinary(2), constant(torch.tensor([0.8, 0.3]).logit())),
        (spaces.MultiBinary(2), lambda x: D.Bernoulli(constant(torch.tensor([0.8, 0.3]))(x))),
        (
            spaces.MultiDiscrete([2, 2]),
            lambda x: [D.Categorical(constant(torch.tensor([1 - p, p]))(x)) for p in (0.8, 0.3)],
        ),
    ],
)
def test_several_choices_are_drawn_each_by_itself(space, network):
    actions, deviations = drawn(network, space, n_copies=300, sample=True)
    assert_allclose(deviations[:, 1::2], actions - [0.8, 0.3], atol=1e-6)
    assert_mean_is_zero(np.column_stack([deviations, deviations[:, 0] * deviations[:, 2]]))
    assert_array_equal(drawn(network, space, n_copies=1)[0], [[1, 0]] * 4)


MEAN, SPREAD = torch.tensor([1.0, -1.0]), torch.tensor([0.5, 0.25])


def normal(seen):
    return D.Normal(constant(MEAN)(seen), SPREAD)


@pytest.mark.parametrize(
    ("network", "squash"),
    [
        (normal, np.asarray),
        (lambda x: D.MultivariateNormal(normal(x).loc, torch.diag(SPREAD**2)), np.asarray),
        (
            lambda x: D.TransformedDistribution(D.Independent(normal(x), 1), D.TanhTransform()),
            np.tanh,
        ),
    ],
)
def test_a_gaussian_deviates_before_it_is_squashed(network, squash):
    actions, deviations = drawn(network, PLANE, sample=True)
    assert_allclose(actions, squash(MEAN.numpy() + SPREAD.numpy() * deviations[:, :2]), atol=1e-5)
    assert_mean_is_zero(deviations)
    assert_allclose(deviations.std(0), 1, atol=0.1)
    assert_allclose(drawn(network, PLANE, n_copies=1)[0][0], squash(MEAN.numpy()), atol=1e-6)


def test_another_distribution_draws_for_itself_and_deviates_by_nothing():
    class Rigged(D.Categorical):
        def sample(self):
            return torch.full(self.batch_shape, 6)

    rigged = drawn(lambda x: Rigged(constant(CHANCES)(x)), THREE, n_copies=2, sample=True)
    assert_array_equal(rigged[0], [6] * 8)
    assert not rigged[1].any()
    beta = drawn(lambda x: D.Beta(constant(torch.tensor([3.0, 2.0]))(x), 2), PLANE, n_copies=1)
    assert_allclose(beta[0][0], [2 / 3, 1 / 2])


def test_an_episode_is_the_same_alone_and_beside_others():
    together, _ = drawn(normal, PLANE, n_copies=3, seed=10, sample=True)
    assert_array_equal(drawn(normal, PLANE, n_copies=1, seed=12, sample=True)[0], together[8:])


def test_actions_are_clipped_only_if_asked_for():
    beyond = constant(torch.tensor([20.0, 1.0]))
    assert_array_equal(drawn(beyond, PLANE, n_copies=1, clip=True)[0][0], [9, 1])
    with pytest.raises(PolicyError, match="clip=True"):
        drawn(beyond, PLANE, n_copies=1)


def test_one_call_serves_all_its_agents_and_copies_in_eval_mode():
    calls = []

    class Spy(nn.Linear):
        def forward(self, seen):
            calls.append((seen.shape, seen.dtype, self.training, torch.is_grad_enabled()))
            return super().forward(seen)

    spy = Spy(1, 3).double()
    policy = TorchPolicy(spy, sample=True)
    given = {"a": policy, "b": "random", "c": policy}
    actor = actor_of(given, dict.fromkeys("abc", THREE), 2)
    with actor.acting():
        actions = actor.act(shown([{}, {"b": [1], "c": [1]}], "abc"), 0)
    assert calls == [((4, 1), torch.float64, False, False)] * 3  # two test that copies stay apart
    assert spy.training
    assert {copy: list(each) for copy, each in actions.items()} == {1: ["b", "c"]}
    assert_array_equal(actor.deviations().reshape(2, 3, 3).any(2), [[0, 0, 0], [1, 0, 1]])
    assert as_policy(given).takes_batches
    assert as_policy(given).name == "dict (sampled)"
    assert as_policy(TorchPolicy(spy)).name == "TorchPolicy (greedy)"
    assert not as_policy({"a": policy, "b": abs}).takes_batches


def test_observations_go_to_the_modules_device():
    linear = nn.Linear(1, 3, device="meta", dtype=torch.bfloat16)

    def network(seen):
        assert (seen.device.type, seen.dtype) == ("meta", torch.bfloat16)
        return torch.ones(linear(seen).shape).cumsum(1)

    assert played(TorchPolicy(network), count=1) == [[2, 2]]


@pytest.mark.parametrize("entry", [lambda seen: seen["observation"], torch.relu])
def test_a_module_may_take_a_dict_or_only_what_lies_beside_the_mask(entry):
    seen = {"observation": np.int8([1, 2, 3]), "action_mask": np.int8([1, 1, 0])}
    assert actor_of(TorchPolicy(entry), {"a": THREE}).act(shown([{"a": seen}], "a"), 0)[0]["a"] == 6


def test_a_module_for_a_whole_team_gets_an_axis_of_agents_and_zeros_for_the_idle():
    def network(seen):
        return torch.einsum("bnk,nm->bmk", seen, torch.tensor([[1.0, 2.0], [3.0, 4.0]]))

    actor = actor_of(TorchPolicy(network), dict.fromkeys("ab", spaces.Box(0, 99, (1,))), 2)
    actions = actor.act(shown([{"a": [1], "b": [10]}, {"b": [5]}], "ab"), 0)
    assert actions == {0: {"a": 31, "b": 42}, 1: {"b": 20}}


def test_a_module_with_a_memory_has_one_for_each_agent():
    class Counting(nn.Module):
        def reset(self):
            self.count = 0

        def forward(self, seen):
            self.count += 1
            return torch.full((len(seen),), self.count)

    policy = TorchPolicy(Counting())
    assert not as_policy(policy).takes_batches
    actor = actor_of(policy, dict.fromkeys("ab", spaces.Discrete(9)))
    with actor.acting():
        actor.act(shown([{"a": 0}], "ab"), 0)
        assert actor.act(shown([{"a": 0, "b": 0}], "ab"), 1) == {0: {"a": 2, "b": 1}}


@pytest.mark.parametrize("with_random", [False, True])
def test_compiled_copies_give_the_returns_of_a_function_of_one_observation(with_random):
    torch.manual_seed(0)
    network = nn.Linear(18, 5)

    def returns(policy):
        given = {"agent": policy, "agent_1": "random"} if with_random else policy
        few = {"features": lambda states: np.ones((len(states), 1))}
        return evaluate(Navigation(max_cycles=4), given, episodes=3, **few).episode_returns

    one_by_one = returns(lambda seen: network(torch.as_tensor(seen)).argmax())
    assert_allclose(returns(TorchPolicy(network)), one_by_one, rtol=1e-5)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (nn.Linear(1, 3), "must be Tensor.*TorchPolicy"),
        (lambda seen: torch.ones(3), r"Tensor of shape \(3,\).*argmax.*TorchPolicy"),
        (lambda seen: D.Categorical(CHANCES), "a Categorical distribution.*TorchPolicy"),
        (lambda seen: (1, None), r"a tuple of 2.*\[0\].*state"),
        (lambda seen: {"action": 1}, r"a dict with the keys.*\['action'\]"),
        (lambda seen: {"agent_0": 1}, "JointPolicy"),
        (lambda seen: None, "That is None.*return"),
        (lambda seen: np.array([1, 1]), r"of shape \(2,\).*BatchPolicy"),
        (TorchPolicy(lambda x: (x, x)), r"a tuple of 2.*module\(x\)\[0\]"),
        (TorchPolicy(lambda x: {"logits": x}), r"module\(x\)\['logits'\]"),
        (TorchPolicy(lambda x: x), r"\(2, 1\): expected logits of shape \(2, 3\)"),
        (TorchPolicy(lambda x: CHANCES), r"\(3,\) for 2 observations"),
        (TorchPolicy(nn.Linear(4, 3)), r"input was a float32 Tensor of shape \(2, 1\)"),
        (TorchPolicy(constant(CHANCES * np.nan)), "expected no NaN"),
        (TorchPolicy(constant(CHANCES), sample=True), r"probabilities.*\.log\(\)"),
        (TorchPolicy(lambda x: x.long(), sample=True), "nothing to draw from"),
    ],
)
def test_a_wrong_output_is_described_with_its_remedy(policy, message):
    with pytest.raises(PolicyError, match=message):
        played(policy, with_space(spaces.Discrete(3)))


@pytest.mark.parametrize(("axis", "n_copies"), [(-2, 32), (0, 1)])
def test_agents_that_attend_to_each_other_do_not_hear_other_copies(axis, n_copies):
    torch.manual_seed(0)
    layer = nn.Linear(18, 5)

    def network(seen):
        return D.Categorical(logits=layer(seen - 0.2 * seen.mean(axis, keepdim=True)))

    def of_team(seen):
        return network(torch.as_tensor(seen)).mode

    run = partial(evaluate, "mpe/simple_spread", episodes=4, horizon=10, critic=None)
    report = run(TorchPolicy(network))
    assert report.settings["copies"] == n_copies
    assert_array_equal(report.returns, run(BatchPolicy(of_team), copies=1).returns)


def test_a_module_that_draws_by_itself_is_called_sampled_and_keeps_its_copies():
    rng = np.random.default_rng(0)
    for network in (
        lambda seen: D.Categorical(logits=seen[:, :2]).sample(),
        lambda seen: rng.normal(size=(len(seen), 2)),
    ):
        settings = evaluate("CartPole", TorchPolicy(network), episodes=2, critic=None).settings
        assert (settings["policy"], settings["copies"]) == ("TorchPolicy (sampled)", 32)


def test_a_gaussian_that_a_transform_reshapes_is_still_drawn():
    def network(seen):
        normal = D.Normal(torch.zeros(len(seen), 1), 1)
        return D.TransformedDistribution(normal, D.StickBreakingTransform())

    actions, deviations = drawn(network, PLANE, n_copies=5, sample=True)
    assert len(np.unique(actions[:, 0])) == 20
    assert not deviations.any()


def test_probabilities_of_several_choices_are_not_taken_for_logits():
    chances = constant(torch.tensor([0.2, 0.8, 0.7, 0.3]))
    with pytest.raises(PolicyError, match="probabilities and no logits"):
        drawn(chances, spaces.MultiDiscrete([2, 2]), n_copies=1, sample=True)


def test_what_a_teams_network_makes_of_an_idle_agent_does_not_matter():
    def network(seen):
        _, _, _ = seen.shape  # it needs an axis of agents
        return torch.tensor([1.0, 3.0, 2.0]) * seen / seen

    actor = actor_of(TorchPolicy(network), {"a": THREE, "b": THREE}, 1)
    assert actor.act(shown([{"b": [1.0]}], "ab"), 0) == {0: {"b": 6}}


def test_a_module_may_write_to_its_input():
    actor = actor_of(TorchPolicy(lambda seen: seen.div_(2)), {"a": PLANE}, 2)
    actions = actor.act(shown([{"a": np.float32([4, 8])}] * 2, "a"), 0)
    assert_array_equal(actions[0]["a"], [2, 4])
