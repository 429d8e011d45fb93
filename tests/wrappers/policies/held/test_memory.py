"""One object with memory acts for each agent and copy as an object of their own would."""

import threading
import tracemalloc
import warnings
from collections import UserDict, defaultdict, deque
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from numpy.testing import assert_array_equal, assert_equal
from rollouts import as_is
from toys import Counter, Payer

from marlpe import evaluate
from marlpe.wrappers import FeatureStream, JointPolicy, PolicyError

CHOICES = spaces.Discrete(10**6)


class Cues(Payer):
    """Shows each agent its own digits, and pays the action."""

    def __init__(self):
        super().__init__()
        self.choices = CHOICES

    def observe(self, agent):
        return np.array([float(self.rng.integers(10))])

    def reward(self, agent, action):
        return action


class Cue(Counter):
    """The same for a single agent."""

    action_space = CHOICES

    def step(self, action):
        _, _, *rest = super().step(action)
        return self.np_random.integers(10, size=1).astype(float), action, *rest


def actions(policy, env=None, takes=(7, 1, 14)):
    stream = FeatureStream(env or Cues(), policy, features=as_is)
    return np.concatenate([stream.take(count).rewards for count in takes])


class Sum:
    def __init__(self):
        self.total = 77
        self.lock = threading.Lock()  # which cannot be copied

    def reset(self):
        self.total = 0

    def __call__(self, seen):
        self.total += int(seen[0])
        return self.total


class Slotted:
    __slots__ = ("total",)
    reset, __call__ = Sum.reset, Sum.__call__


class InArray:
    def __init__(self, size=3):
        self.counts = np.zeros(size, int)

    def reset(self):
        self.counts[:] = 0

    def __call__(self, seen):
        np.add(self.counts[:1], int(seen[0]), out=self.counts[:1])
        return self.counts[0]


class InContainers:
    def __init__(self):
        self.state = {"past": [], "last": deque(maxlen=2), "kinds": set()}

    def reset(self):
        for part in self.state.values():
            part.clear()

    def predict(self, seen):
        past, last, kinds = self.state.values()
        past.append(seen[0])
        last.append(seen[0])
        kinds.add(seen[0])
        return sum(past) + 100 * sum(last) + 10_000 * len(kinds)


class InPart:
    def __init__(self):
        self.part = Sum()
        self.ask = lambda seen: self.part(seen)

    def reset(self):
        self.part.reset()

    def __call__(self, seen):
        return self.ask(seen)


class WithoutReset:
    last = 0

    def __call__(self, seen):
        before, self.last = self.last, int(seen[0])
        return before


class InExpression:
    def __init__(self):
        self.last = [0, 0]

    def __call__(self, seen):
        self.last[int(seen[0] > 4)] = seen[0]
        return sum(self.last[i] for i in range(2))


class Growing:
    def __init__(self):
        self.past = []

    def __call__(self, seen):
        self.past.extend([seen[0]] * 50)
        return sum(self.past)


class Seeded:
    def reset(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, seen):
        return self.rng.integers(10**6)


class Late(InArray):
    """It writes its large array only when many calls have passed."""

    def __call__(self, seen):
        self.calls = getattr(self, "calls", 0) + 1
        return super().__call__(seen) if self.calls > 4 else 0


@dataclass
class Tally:
    total: int = 0


class ReadByLibrary:
    def __init__(self):
        self.tally = Tally()

    def reset(self):
        self.tally.total = 0

    def __call__(self, seen):
        self.tally.total += int(seen[0])
        return astuple(self.tally)[0]


class Drift(Sum):
    def add_to(self, action):
        action += self(action)


class ThroughArgument:
    def __init__(self):
        self.noise = Drift()

    def reset(self):
        self.noise.reset()

    def __call__(self, seen):
        action = seen.copy()
        self.noise.add_to(action)
        return action[0]


class Visits:
    def __init__(self):
        self.visits = defaultdict(int)

    def reset(self):
        self.visits.clear()

    def __call__(self, seen):
        self.visits[seen[0] > 4] += 1
        return self.visits[True]


class InMapping:
    def __init__(self, state):
        self.state = state

    def reset(self):
        self.state["total"] = 0 * self.state["total"]

    def __call__(self, seen):
        self.state["total"] = self.state["total"] + int(seen[0])
        return int(self.state["total"])


def in_tensor_dict():
    zero = pytest.importorskip("torch").zeros(())
    return InMapping(pytest.importorskip("tensordict").TensorDict(total=zero))


class BesideNan(InArray):
    def __init__(self):
        self.counts = pytest.importorskip("torch").tensor([0, np.nan])

    def __call__(self, seen):
        self.counts[0] += seen[0]
        return self.counts[0].item()


def in_closure():
    total = 0

    def act(seen):
        nonlocal total
        total += int(seen[0])
        return total

    def reset():
        nonlocal total
        total = 0

    act.reset = reset
    return act


def behind_function():
    inner = Sum()
    return lambda seen: inner(seen)


def recurrent_module(is_scripted=False):
    torch = pytest.importorskip("torch")

    class Core(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))
            self.register_buffer("last", torch.zeros(1))

        def forward(self, x):
            self.total.add_(x)
            before = self.last
            self.last = x
            return self.total + 1000 * before

    network = torch.nn.Sequential(torch.nn.Identity(), Core())
    if is_scripted:
        with warnings.catch_warnings(action="ignore"):  # it is deprecated, but many files hold it
            network = torch.jit.script(network)
    return lambda seen: network(torch.tensor(seen, dtype=torch.float32))


@pytest.mark.parametrize(
    "make",
    [
        Sum,
        lambda: Sum().__call__,
        lambda: partial(Sum().__call__),
        Slotted,
        InArray,
        partial(InArray, 10**5),
        InContainers,
        InPart,
        WithoutReset,
        InExpression,
        Growing,
        Seeded,
        partial(Late, 10**5),
        ReadByLibrary,
        ThroughArgument,
        Visits,
        lambda: InMapping(UserDict(total=0)),
        in_tensor_dict,
        BesideNan,
        in_closure,
        behind_function,
        recurrent_module,
        partial(recurrent_module, True),
    ],
)
def test_one_object_acts_as_one_for_each_agent_would(make):
    expected = actions({"agent_0": make(), "agent_1": make()})
    assert not np.array_equal(*expected.T)
    assert_array_equal(actions(make()), expected)
    assert_array_equal(actions(dict.fromkeys(["agent_0", "agent_1"], make())), expected)


def test_each_copy_of_a_vector_environment_has_its_own_memory():
    class Joint(Sum):
        def __call__(self, seen):
            return {"agent_0": super().__call__(seen["agent_0"])}

    for policy in (Sum(), JointPolicy(Joint())):
        steps = FeatureStream(SyncVectorEnv([Cue] * 3), policy, features=as_is).take(18)
        sums = steps.features.reshape(6, 3).cumsum(1)
        assert_array_equal(steps.rewards.reshape(6, 3), sums)
    assert len(np.unique(actions(Seeded(), SyncVectorEnv([Cue] * 3)))) == 22


def test_an_evaluation_leaves_the_objects_own_memory_even_after_an_error():
    class Failing(InArray):
        def __call__(self, seen):
            return super().__call__(seen) - 5

    plain, seeded, growing, failing = Sum(), Seeded(), Growing(), Failing()
    counts, past = failing.counts, growing.past
    counts[:] = 4
    for policy in (plain, seeded, growing):
        evaluate(Cues(), policy, episodes=4, features=as_is)
    with pytest.raises(PolicyError, match="outside"):
        evaluate(Cues(), failing)
    assert (plain.total, vars(seeded), past, counts.tolist()) == (77, {}, [], [4, 4, 4])
    assert failing.counts is counts
    assert growing.past is past


def test_a_streams_user_may_train_the_object_in_mid_episode():
    class Trained(Sum):
        def __init__(self):
            self.bias, self.weights, self.table = 0, np.zeros(1), defaultdict(int)

        def __call__(self, seen):
            return super().__call__(seen) + self.bias + self.weights[0] + self.table["only"]

    policy = Trained()
    stream = FeatureStream(Cues(), policy, features=as_is)
    stream.take(2)
    policy.bias = 100
    policy.weights += 1000
    policy.table["only"] = 10_000
    assert_array_equal(stream.take(3).rewards, actions(Sum())[2:5] + 11_100)


def test_what_a_policy_only_records_reaches_its_user():
    class Buffer:
        def __init__(self):
            self.rows, self.size = np.zeros(99), 0

        def store(self, action):
            self.rows[self.size] = action
            self.size += 1

    class Recording(Sum):
        def __init__(self):
            self.log, self.buffer, self.calls = [], Buffer(), 0

        def __call__(self, seen):
            self.calls += 1
            action = super().__call__(seen)
            self.log.append(action)
            self.buffer.store(action)
            return action

    policy = Recording()
    taken = actions(policy)
    assert_array_equal(taken, actions(Sum()))
    assert policy.calls == policy.buffer.size == 2 * (7 + 22)  # with the warm-up
    assert policy.log[14:] == policy.buffer.rows[14:58].tolist() == taken.ravel().tolist()


def test_weights_and_the_environment_are_not_copied():
    class Holding(Sum):
        def __init__(self, env):
            self.env, self.clock, self.weights = env, env.clock, np.zeros(2**22)

        def __call__(self, seen):
            return super().__call__(seen) + 100 * self.env.time + 1000 * self.clock[0]

    class Clocked(Cues):
        def observe(self, agent):
            self.clock[0] = self.time
            return super().observe(agent)

    env = Clocked()
    env.clock = np.zeros(1)
    policy = Holding(env)
    expected = actions(Sum()) + 1100 * (np.arange(22) % 5)[:, None]
    tracemalloc.start()
    try:
        assert_array_equal(actions(policy, env), expected)
        assert tracemalloc.get_traced_memory()[1] < policy.weights.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_part_of_the_environment_is_no_memory_although_a_call_changes_it():
    class World:
        def reset(self, time):
            self.time, self.cached = time, None

        def ask(self):
            self.cached = self.time if self.cached is None else self.cached
            return self.cached

    class Asking(Sum):
        def __call__(self, seen):
            return self.world.ask()

    class Worldly(Cues):
        def observe(self, agent):
            self.world.reset(self.time)
            return super().observe(agent)

    env, holder = Worldly(), Asking()
    env.world = holder.world = world = World()
    for policy in (holder, lambda seen: world.ask()):
        assert actions(policy, env).T.tolist() == [[step % 5 for step in range(22)]] * 2


def test_what_separate_objects_hold_together_stays_shared():
    class Member:
        def __init__(self, board):
            self.board = board

        def __call__(self, seen):
            heard, self.board["said"] = self.board["said"], int(seen[0])
            return heard

    env = Payer((1.0,) * 3)
    env.choices, env.reward = CHOICES, lambda agent, action: action
    board = {"said": 0}
    first, second = Member(board), Member(board)
    heard = actions({"agent_0": first, "agent_1": second, "agent_2": second}, env)
    assert heard[1:4].tolist() == [[0, 1, 1], [1, 2, 2], [2, 3, 3]]


def test_a_large_memory_that_shows_too_late_to_be_kept_apart_is_refused():
    class Unseen(Late):
        def reset(self):
            np.copyto(self.counts, 0)

    with pytest.raises(PolicyError, match=r"shared a large ndarray .* reset\(\) make a new one"):
        actions(Unseen(10**5))


def test_a_streams_user_sees_what_the_first_agent_has_made_of_the_object():
    class Adapting:
        def __init__(self):
            self.steps, self.mean = 0, np.zeros(1)
            self.small, self.large = np.zeros(10), np.zeros(10**4)

        def __call__(self, seen):
            self.steps += 1
            self.mean = self.mean + (seen - self.mean) / self.steps
            self.small[int(seen[0])] += 1
            self.large[int(seen[0])] += 1
            return int(self.mean[0] + self.small.max() + 100 * self.large.max())

    def run(policy, objects):
        stream = FeatureStream(Cues(), policy, features=as_is)
        taken = [stream.take(6).rewards]
        for each in objects:
            each.mean[:] = 1000
            each.small[:] = each.large[:10] = 3
        return np.concatenate([*taken, stream.take(2).rewards, stream.take(6).rewards])

    shared, first, second = Adapting(), Adapting(), Adapting()
    large = shared.large
    expected = run({"agent_0": first, "agent_1": second}, [first, second])
    assert_array_equal(run(shared, [shared]), expected)
    assert_equal(vars(shared), vars(first))
    assert shared.large is large


@pytest.mark.parametrize("table", [dict, partial(defaultdict, lambda: np.zeros(1))])
def test_a_streams_agents_learn_one_table(table):
    class Greedy:
        def __init__(self):
            self.values = table()

        def __call__(self, seen):
            if seen[0] not in self.values:
                self.values[seen[0]] = np.zeros(1)
            return self.values[seen[0]][0]

    policy = Greedy()
    stream = FeatureStream(Cues(), policy, features=as_is, view="own")
    visits = np.zeros(10)
    for _ in range(20):
        step = stream.take(1)
        cues = step.features.ravel().astype(int)
        assert_array_equal(step.rewards[0], visits[cues])
        for cue in cues:
            policy.values[cue][0] += 1
            visits[cue] += 1


def test_a_streams_agents_fill_one_buffer():
    class Ring:
        def __init__(self):
            self.reset()

        def reset(self):
            self.rows, self.cursor, self.capped = np.zeros(100), 0, []

        def add(self, seen):
            self.rows[self.cursor] = seen[0]
            self.cursor = (self.cursor + 1) % len(self.rows)
            if len(self.capped) < 1000:
                self.capped.append(seen[0])
            return seen[0]

    class Inline(Ring):
        __init__, __call__, reset = Ring.reset, Ring.add, None

    def storing(seen):
        ring.add(seen)
        return seen[0]

    ring, inline = Ring(), Inline()
    for policy, buffer in ((storing, ring), (inline, inline)):
        taken = actions(policy).ravel().tolist()
        assert buffer.cursor == 2 * (7 + 22)  # with the warm-up
        assert buffer.rows[14:58].tolist() == buffer.capped[14:] == taken


def test_an_evaluation_leaves_a_count_of_the_actions():
    class Counting(Sum):
        def __call__(self, seen):
            self.counts[int(seen[0]) % 2] += 1
            return super().__call__(seen)

    policy, env = Counting(), Cues()
    policy.counts = np.zeros(2)
    evaluate(env, policy, episodes=4, features=as_is)
    assert policy.counts.min() > 0
    assert policy.counts.sum() >= 2 * 5 * 4
