"""`compare`, and the paired differences that it gives."""

import pytest
from scipy import stats
from toys import PaidForAction, Payer

from marlpe import PolicyError, compare


def test_pairing_cancels_the_environments_noise():
    comparison = compare(
        PaidForAction,
        {"rest": lambda seen: 0, "work": lambda seen: 2, "random": "random"},
        gamma=0.9,
        episodes=50,
    )
    assert comparison.difference("work", "rest") == pytest.approx([2 * 4.0951] * 3)
    assert comparison.difference("rest", "work", discounted=False) == pytest.approx([-10] * 3)
    assert comparison.reports["work"].returns.std() > 1
    pair = (comparison.reports[name].returns for name in ("random", "rest"))
    assert comparison.difference("random", "rest")[1:] == pytest.approx(
        stats.ttest_rel(*pair).confidence_interval()
    )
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
