"""Every id that `gymnasium.make` takes."""

import gymnasium
import pettingzoo
import pytest
from gymnasium.envs.registration import EnvSpec
from toys import Counter

from marlpe import evaluate
from marlpe._core import registry
from marlpe.parallel.references import name_or_object


@pytest.fixture(autouse=True)
def counters(monkeypatch):
    for id in ("my_grid_v0", "lab/Count-v2", "lab/Count-v10", "Plain"):
        monkeypatch.setitem(gymnasium.registry, id, EnvSpec(id, Counter))


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("my_grid_v0", "my_grid_v0"),
        ("lab/Count", "lab/Count-v10"),
        ("Plain", "Plain"),
        ("toys:lab/Count", "lab/Count-v10"),
        ("gymnasium.envs:CartPole-v1", "CartPole-v1"),
        ("mpe/simple_spread_v4", "mpe/simple_spread-v4"),
    ],
)
def test_what_a_name_means(name, id):
    assert registry.full_id(name) == id


def test_a_version_that_is_gone_is_older():
    with pytest.raises(ValueError, match="older version.*Did you mean 'lab/Count-v10'"):
        registry.full_id("lab/Count-v1")


def test_a_module_is_imported_for_its_ids(tmp_path, monkeypatch):
    program = "import gymnasium\ngymnasium.register('Late-v0', 'toys:Counter', kwargs={'last': 7})"
    (tmp_path / "registers_late.py").write_text(program)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="unknown environment 'Late-v0'.*'package:id'"):
        evaluate("Late-v0")
    report = evaluate("registers_late:Late-v0", episodes=3)
    del gymnasium.registry["Late-v0"]
    assert (report.settings["env"], report.episode_return.mean) == ("Late-v0", 7)
    with pytest.raises(ValueError, match="cannot import the module of 'nowhere:Late-v0'"):
        evaluate("nowhere:Late-v0")


@pytest.mark.parametrize("text", ["toys:my_grid_v0", "toys:lab/Count-v2", "gymnasium:CartPole"])
def test_command_lines_and_studies_keep_the_module_of_an_id(text):
    assert name_or_object(text) == text


def test_a_spec_serves_as_an_id():
    report = evaluate(EnvSpec("Unlisted-v0", Counter), env_kwargs={"last": 4}, episodes=3)
    assert (report.settings["env"], report.episode_return.mean) == ("Unlisted-v0", 4)
    spec = pettingzoo.spec("parallel", registry.full_id("mpe/simple"))
    assert evaluate(spec, episodes=2).steps == 50
