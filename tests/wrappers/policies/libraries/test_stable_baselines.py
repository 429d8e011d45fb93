"""Models and vector environments of Stable-Baselines3, against that library's own test loop."""

import pickle
import threading
from copy import deepcopy
from functools import partial

import cloudpickle
import gymnasium
import numpy as np
import pytest
from acting import actor_of, assert_mean_is_zero
from acting import shown as showing
from gymnasium import spaces
from numpy.testing import assert_allclose
from own_loops import episode_seeds

from marlpe import BatchPolicy, FeatureStream, evaluate
from marlpe._core.quantity import Quantity
from marlpe.wrappers.environments.dialects.stable_baselines import adapt
from marlpe.wrappers.policies.forms import as_policy
from marlpe.wrappers.rollout.seeds import seed_globals
from marlpe.wrappers.rollout.task import Task

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
vec = pytest.importorskip("stable_baselines3.common.vec_env")
evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
maskable = pytest.importorskip("sb3_contrib.common.maskable.evaluation")
Monitor = pytest.importorskip("stable_baselines3.common.monitor").Monitor

NUMBERS = spaces.Box(100, 110, (3,), np.float32)
PICTURE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
BOTH = spaces.Dict(numbers=NUMBERS, picture=PICTURE)
LEVEL = spaces.Box(-1, 0.7, (1,), np.float32)
N_EPISODES = 4


class Showing(gymnasium.Env):
    """Shows random observations for 3 to 5 steps, and pays by the action."""

    def __init__(self, shown=NUMBERS, choices=LEVEL):
        self.observation_space, self.action_space = deepcopy(shown), choices
        self.source = deepcopy(shown)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.source.seed(int(self.np_random.integers(2**30)))
        self.left = self.np_random.integers(3, 6)
        return self.source.sample(), {}

    def step(self, action):
        self.left -= 1
        paid = float(np.sum(action) * (self.left + 1))
        return self.source.sample(), paid, bool(self.left == 0), False, {}


class Masking(Showing):
    def action_masks(self):
        n_flags = {spaces.Discrete: 4, spaces.MultiDiscrete: 5, spaces.MultiBinary: 6}
        return np.arange(n_flags[type(self.action_space)]) % 2 == self.left % 2


def normalised(venv):
    return vec.VecNormalize(venv, clip_reward=0.01)


def stacked(venv):
    return vec.VecFrameStack(venv, 2)


def vector(make, *wrappers, copies=1):
    venv = vec.DummyVecEnv([make] * copies)
    for wrap in wrappers:
        venv = wrap(venv)
    return venv


def untrained(venv, algorithm=None, policy=None, **options):
    """A model whose actions depend on all that it sees, behind statistics of a few steps."""
    policy = policy or ("MultiInputPolicy" if venv.observation_space.shape is None else "MlpPolicy")
    options |= {"policy_kwargs": {"net_arch": [8]}, "seed": 0, "device": "cpu"}
    model = (algorithm or partial(sb3.PPO, n_steps=4, batch_size=4))(policy, venv, **options)
    venv.reset()
    for _ in range(8):
        venv.step(np.array([venv.action_space.sample()] * venv.num_envs))
    return model


def own_returns(model, evaluate_policy=evaluation.evaluate_policy):
    """What the library gives in the model's environment, on the seeds of our episodes."""
    venv = model.get_env()
    if normaliser := model.get_vec_normalize_env():
        normaliser.training = normaliser.norm_reward = False
    returns = []
    for seed in episode_seeds(N_EPISODES):
        venv.seed(seed)
        returns.append(evaluate_policy(model, venv, 1, warn=False)[0])
    return returns


def our_returns(env, policy, **options):
    few = {"features": lambda states: np.ones((len(states), 1))}
    return evaluate(env, policy, gamma=1, episodes=N_EPISODES, **few, **options).returns


@pytest.mark.parametrize(
    ("shown", "wrappers"),
    [
        (NUMBERS, []),
        (NUMBERS, [normalised, vec.VecCheckNan]),
        (NUMBERS, [stacked, normalised]),
        (NUMBERS, [normalised, stacked]),
        (PICTURE, [stacked]),
        (BOTH, [partial(vec.VecNormalize, norm_obs_keys=["numbers"]), stacked]),
        (BOTH, [partial(vec.VecExtractDictObs, key="numbers"), normalised]),
    ],
)
def test_a_model_gets_its_own_observations_from_any_layer_of_its_environment(shown, wrappers):
    make = partial(Showing, shown)
    model = untrained(vector(make, *wrappers))
    normaliser = model.get_vec_normalize_env()
    before = pickle.dumps(normaliser and (normaliser.obs_rms, normaliser.ret_rms))
    ours = [our_returns(make, model), our_returns(make, model.predict)]
    venv = model.get_env()
    while venv is not None:
        ours.append(our_returns(venv, model))
        venv = vars(venv).get("venv")
    assert pickle.dumps(normaliser and (normaliser.obs_rms, normaliser.ret_rms)) == before
    assert normaliser is None or (normaliser.training and normaliser.norm_reward)
    assert model.policy.training
    assert_allclose(ours, [own_returns(model)] * len(ours), rtol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "policy", "make"),
    [
        (partial(sb3.SAC, buffer_size=10), None, Showing),
        (partial(sb3.DQN, buffer_size=10), None, partial(Showing, choices=spaces.Discrete(9))),
        (contrib.RecurrentPPO, "MlpLstmPolicy", Showing),
    ],
)
def test_other_algorithms_get_the_returns_of_their_own_loop(algorithm, policy, make):
    model = untrained(vector(make, normalised), algorithm, policy)
    assert_allclose(our_returns(make, model), own_returns(model), rtol=1e-5)


def test_one_call_serves_all_agents_and_copies_and_a_memory_waits_for_its_turn():
    model = untrained(vector(Showing, normalised, stacked), contrib.RecurrentPPO, "MlpLstmPolicy")
    sizes = []
    model.policy.action_net.register_forward_hook(lambda *call: sizes.append(len(call[-1])))
    first, second, other = np.float32([[100, 105, 110], [110, 100, 102], [103, 103, 103]])

    def last_action(agents, *turns):
        actor = actor_of(model, dict.fromkeys(agents, LEVEL), len(turns[0]), observes=NUMBERS)
        return [actor.act(showing(turn, agents), t) for t, turn in enumerate(turns)][-1][0]["a"]

    turns = (
        [{"b": other}, {"a": other}],
        [{"a": first}, {}],
        [{"b": other}, {}],
        [{"a": second}, {}],
    )
    among_others = last_action("ab", *turns)
    assert sizes == [4] * 4
    assert_allclose(among_others, last_action("a", [{"a": first}], [{"a": second}]), rtol=1e-4)


@pytest.mark.parametrize("algorithm", [None, contrib.MaskablePPO])
def test_a_sampled_model_draws_by_its_own_chances(algorithm):
    choices = spaces.Discrete(4)
    model = untrained(vector(partial(Masking, choices=choices)), algorithm)
    model.policy.action_net.bias.data[0] = 1
    seen = np.float32([100, 105, 110])
    sampling = partial(model.predict, deterministic=False)
    mask = {"action_masks": np.array([True, True, False, True])} if algorithm else {}
    actor = actor_of(sampling, {"a": choices}, 500, observes=NUMBERS)
    actions = [each["a"] for each in actor.act(showing([{"a": seen}] * 500, "a", mask), 0).values()]
    theirs = model.policy.get_distribution(model.policy.obs_to_tensor(seen)[0], **mask)
    chances = theirs.distribution.probs.detach().numpy()
    assert_allclose(actor.deviations(), np.eye(4)[actions] - chances, atol=1e-5)
    assert_mean_is_zero(actor.deviations())
    assert as_policy(sampling).name.endswith("PPO (sampled)")
    assert as_policy(model).name.endswith("PPO (greedy)")


def test_a_model_that_explores_by_one_draw_for_a_batch_is_given_none():
    venv = vector(partial(Showing, choices=spaces.Discrete(9)))
    model = untrained(venv, partial(sb3.DQN, buffer_size=10))
    assert as_policy(model).takes_batches
    assert not as_policy(partial(model.predict, deterministic=False)).takes_batches


def test_an_action_that_sac_scales_past_its_bound_is_clipped():
    model = untrained(vector(Showing, normalised), partial(sb3.SAC, buffer_size=10))
    model.actor.mu.bias.data.fill_(20)
    assert model.predict(np.zeros(3), deterministic=True)[0] > LEVEL.high
    assert_allclose(our_returns(Showing, model), own_returns(model), rtol=1e-5)


@pytest.mark.parametrize(
    "choices", [spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]
)
def test_a_maskable_model_gets_its_masks(choices):
    make = partial(Masking, choices=choices)
    model = untrained(vector(make, normalised), contrib.MaskablePPO)
    expected = own_returns(model, maskable.evaluate_policy)
    assert_allclose(our_returns(model.get_env(), model), expected)
    assert_allclose(our_returns(make, model), expected)


def test_a_vec_env_with_no_separate_copies_is_asked_for_its_masks():
    class Whole(vec.VecEnvWrapper):
        """It hides its copies, as one that is written in C does."""

        __slots__ = ("venv",)

        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    venv = vector(partial(Masking, choices=spaces.Discrete(4)))
    assert_allclose(our_returns(Whole(venv), "random"), our_returns(venv, "random"))


def test_a_mask_in_the_observation_is_read_before_it_is_normalised():
    class Paying(gymnasium.ObservationWrapper):
        observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (4,)))

        def observation(self, seen):
            return {"action_mask": np.float32([0, 0, 1, 0])}

    venv = vector(lambda: Paying(Showing(choices=spaces.Discrete(4))), normalised)
    assert_allclose(our_returns(venv, "random"), our_returns(venv, lambda seen: 2))


def test_the_users_own_code_may_hand_a_model_observations_raw_or_normalised():
    model = untrained(vector(Showing, normalised))
    predict = partial(model.predict, deterministic=True)
    normaliser = model.get_vec_normalize_env()
    ours = [
        our_returns(Showing, predict),
        our_returns(Showing, lambda seen: predict(seen)[0]),
        our_returns(Showing, BatchPolicy(lambda seen: predict(seen)[0])),
        our_returns(Showing, lambda seen: predict(normaliser.normalize_obs(seen))[0]),
        our_returns(normaliser, lambda seen: predict(seen)[0]),
    ]
    by_hand = gymnasium.wrappers.TransformObservation(Showing(), normaliser.normalize_obs, None)
    ours.append(our_returns(by_hand, model))
    assert "predict" not in vars(model.policy)
    assert_allclose(ours, [own_returns(model)] * len(ours), rtol=1e-5)
    sampling = partial(model.predict, deterministic=False)
    assert not np.allclose(our_returns(Showing, sampling), ours[0])


@pytest.mark.parametrize("in_dict", [False, True])
def test_a_model_travels_to_a_worker_with_its_wrappers(in_dict):
    model = untrained(vector(Showing, stacked, normalised)).learn(4)
    model.get_env().unwrapped.lock = threading.Lock()  # which cannot travel
    given = {"agent_0": model} if in_dict else model
    policy = cloudpickle.loads(cloudpickle.dumps(as_policy(given)))
    quantity = Quantity(1, None, False)
    task = Task(Showing(), policy, quantity, "shared", 0, seed_others=seed_globals)
    returns = [task.take(9, episodes=1).rewards.sum() for _ in range(N_EPISODES)]
    assert_allclose(returns, own_returns(model), rtol=1e-5)


def test_a_model_that_would_be_blind_is_refused(tmp_path):
    class Doubling(vec.VecEnvWrapper):
        def reset(self):
            return 2 * self.venv.reset()

        def step_wait(self):
            observations, *rest = self.venv.step_wait()
            return 2 * observations, *rest

    def refuses(env, model, message):
        with pytest.raises(ValueError, match=message + ".* pass model.policy"):
            our_returns(env, model)

    model = untrained(vector(Showing, Doubling))
    refuses(Showing, model, "behind a Doubling")
    assert_allclose(our_returns(model.get_env(), model), own_returns(model), rtol=1e-5)

    def normalising():
        return gymnasium.wrappers.NormalizeObservation(Showing())

    model = untrained(vector(normalising))
    refuses(Showing, model, "behind a NormalizeObservation")
    refuses(normalising, model, "behind a NormalizeObservation")
    ours = our_returns(model.get_env(), model)
    model.get_env().envs[0].update_running_mean = False
    assert_allclose(ours, own_returns(model), rtol=1e-5)

    model = untrained(vector(Showing, normalised)).learn(4)
    refuses(vector(Showing, normalised), model, "sync_envs_normalization")
    refuses(gymnasium.wrappers.TransformObservation(Showing(), np.sqrt, None), model, "has passed")

    model.save(tmp_path / "model")
    model.get_env().save(tmp_path / "statistics")
    loaded = sb3.PPO.load(tmp_path / "model")
    refuses(Showing, loaded, "VecNormalize.load")
    venv = vec.VecNormalize.load(tmp_path / "statistics", vector(Showing))
    assert_allclose(our_returns(venv, loaded), own_returns(model), rtol=1e-5)


@pytest.mark.parametrize("shown", [NUMBERS, spaces.Dict(numbers=NUMBERS)])
def test_an_off_policy_file_is_refused_only_if_its_statistics_are_lost(shown, tmp_path):
    def loaded(*wrappers):
        model = untrained(vector(make, *wrappers), partial(sb3.SAC, buffer_size=10))
        model.learn(4).save(tmp_path / "model")
        return model, sb3.SAC.load(tmp_path / "model")

    make = partial(Showing, shown)
    model, saved = loaded()
    assert_allclose(our_returns(make, saved), own_returns(model), rtol=1e-5)
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        our_returns(make, loaded(normalised)[1])


@pytest.mark.parametrize("shown", [NUMBERS, spaces.Box(-1, 1, (3,))])
def test_a_saved_model_whose_rewards_alone_were_normalised_is_run(shown, tmp_path):
    make = partial(Showing, shown)
    model = untrained(vector(make, partial(vec.VecNormalize, norm_obs=False))).learn(4)
    model.save(tmp_path / "model")
    loaded = sb3.PPO.load(tmp_path / "model")
    ours = [our_returns(model.get_env(), loaded), our_returns(make, loaded.policy)]
    if shown is NUMBERS:  # which are too large to have been normalised
        ours.append(our_returns(make, loaded))
    assert_allclose(ours, [own_returns(model)] * len(ours), rtol=1e-5)


@pytest.mark.parametrize("wrappers", [[], [normalised], [normalised, vec.VecMonitor]])
def test_a_vec_env_gives_the_steps_of_gymnasiums_vector_environment(wrappers):
    def make():
        return gymnasium.wrappers.TimeLimit(Showing(), 4)

    venv = vector(make, *wrappers, copies=3)
    theirs = gymnasium.vector.SyncVectorEnv([make] * 3)
    options = {"features": lambda states: states}
    ours, expected = (FeatureStream(env, **options).take(40) for env in (venv, theirs))
    for field in ("rewards", "features", "next_features", "terminated", "truncated"):
        value = getattr(expected, field)
        value = np.minimum(value, 10) if wrappers and "features" in field else value
        assert_allclose(getattr(ours, field), value, rtol=1e-5)


def test_the_adapter_tells_a_time_limit_from_an_end():
    for limit, expected in ((2, (False, True)), (9, (True, False))):
        env = adapt(vector(partial(gymnasium.wrappers.TimeLimit, Showing(), limit)))
        env.reset(seed=0)
        flags = {tuple(np.ravel(env.step(np.zeros((1, 1)))[2:4])) for _ in range(5)}
        assert flags == {(False, False), expected}


def test_the_adapter_keeps_what_a_recorder_writes():
    for venv in (vector(lambda: Monitor(Showing())), vector(Showing, normalised, vec.VecMonitor)):
        env = adapt(venv)
        env.reset(seed=0)
        steps = [env.step(np.full((1, 1), 0.5)) for _ in range(5)]
        [length] = [number + 1 for number, step in enumerate(steps) if step[2][0]]
        assert steps[length - 1][4][0]["episode"]["r"] == length * (length + 1) / 4


def test_a_vec_normalize_that_pickling_has_emptied_is_refused():
    with pytest.raises(ValueError, match="for workers pass a function"):
        adapt(pickle.loads(pickle.dumps(vector(Showing, normalised))))


@pytest.mark.parametrize("is_of_class", [False, True])
def test_a_patched_predict_is_called(is_of_class, monkeypatch):
    def predict(*arguments):
        seen = arguments[is_of_class]
        return np.full(len(seen), 1), None

    model = sb3.PPO("MlpPolicy", "CartPole-v1", seed=0)
    monkeypatch.setattr(type(model.policy) if is_of_class else model.policy, "predict", predict)
    run = partial(evaluate, "CartPole", episodes=3, critic=None)
    assert_allclose(run(model).returns, run(lambda seen: 1).returns)


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.Discrete(2, start=-1)])
def test_a_choice_is_the_number_that_predict_gives(space):
    model = sb3.PPO("MlpPolicy", Showing(choices=spaces.Discrete(2)), seed=0)
    model.policy.action_net.bias.data[0] = 99
    actor = actor_of(model.policy, {"a": space}, observes=NUMBERS)
    assert actor.act(showing([{"a": NUMBERS.low}], "a"), 0) == {0: {"a": 0}}
