"""`compare`, and the paired differences that it gives."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from toys import PaidForAction, Payer

from marlpe import Comparison, PolicyError, compare, evaluate


def test_pairing_cancels_the_environments_noise():
    comparison = compare(
        PaidForAction,
        {"rest": lambda seen: 0, "work": lambda seen: 2, "random": "random"},
        gamma=0.9,
        episodes=50,
    )
    gain = comparison.difference("work", "rest")
    assert gain.mean == pytest.approx(2 * 4.0951)
    assert comparison.difference("rest", "work", discounted=False).mean == pytest.approx(-10)
    assert comparison.reports["work"].returns.std() > 1
    # The differences tie, so the width is only that of a pair of episodes that was not seen.
    unseen = stats.binomtest(0, 50).proportion_ci(1 - 0.05 / 3).high
    assert gain.high - gain.mean == pytest.approx(unseen * comparison.reports["work"].returns.max())
    pair = (comparison.reports[name].returns for name in ("random", "rest"))
    students = stats.ttest_rel(*pair).confidence_interval(1 - 0.05 / 3)
    assert comparison.difference("random", "rest")[1:] == pytest.approx(students, rel=0.05)
    assert len(comparison.to_dict()["differences"]) == 3


def test_bad_policies_are_refused_early_and_by_name():
    with pytest.raises(ValueError, match="at least two"):
        compare(Payer(), {"one": "random"})
    env = Payer()
    with pytest.raises(ValueError, match="policy must be"):
        compare(env, {"a": "random", "b": "greedy"})
    assert env.resets == 0
    with pytest.raises(PolicyError, match="'b': the policy gave"):
        compare(env, {"a": "random", "b": lambda seen: 9}, episodes=2)


def test_equal_policies_rarely_show_any_winner_however_many_they_are():
    rng = np.random.default_rng(0)
    report = evaluate(Payer(), episodes=50)
    false_winners = 0
    for _ in range(200):
        tables = [{"discounted_return": rng.normal(size=50)} for _ in range(6)]
        comparison = Comparison({str(k): replace(report, table=tables[k]) for k in range(6)})
        pairs = [comparison.difference(str(a), str(b)) for a in range(6) for b in range(a)]
        false_winners += any(pair.low > 0 or pair.high < 0 for pair in pairs)
    assert false_winners <= 10


class Curriculum(Payer):
    def reward(self, agent, action):
        return float(self.resets > 40)


def test_an_environment_that_changes_with_use_must_be_made_anew_for_each_policy():
    policies = {"a": "random", "b": "random"}
    with pytest.raises(ValueError, match="'a' scored 3 at first, and 5 after.*pass a function"):
        compare(Curriculum(), policies, episodes=100, gamma=1)
    assert compare(Curriculum, policies, episodes=100).difference("b", "a").mean == 0


def test_an_environment_that_only_ignores_its_seed_is_compared():
    class Unseeded(Payer):
        noise = np.random.default_rng(0)

        def reward(self, agent, action):
            return action + self.noise.normal()

    comparison = compare(Unseeded(), {"rest": lambda seen: 0, "work": lambda seen: 1}, episodes=100)
    _, low, high = comparison.difference("work", "rest", discounted=False)
    assert 4 < low < 5 < high < 6


def test_partners_who_earn_the_same_sooner_are_not_opposed():
    class Hurry(Payer):
        def reward(self, agent, action):
            return self.pay[agent] * (self.time == action)

    policies = {"soon": lambda seen: 0, "late": lambda seen: 2}
    comparison = compare(Hurry((1, 3), labels=["red_0", "blue_0"]), policies, gamma=0.5, episodes=2)
    assert comparison.difference("soon", "late").mean == 2 * (1 - 0.25)


def test_a_label_keeps_the_manner_that_we_chose():
    torch = pytest.importorskip("torch")
    from marlpe import TorchPolicy

    policies = {"net": TorchPolicy(torch.nn.Linear(4, 2)), "chance": "random"}
    reports = compare("CartPole-v1", policies, episodes=2, critic=None).reports
    assert [each.settings["policy"] for each in reports.values()] == ["net (greedy)", "chance"]
