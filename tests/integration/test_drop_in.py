"""The lines that docs/actor-critic.md offers for other people's buffers give the right answer."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from marlpe.critics import ConsensusLSTD, Network

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    text = (Path(__file__).parents[2] / "docs" / "actor-critic.md").read_text(encoding="utf-8")
    names = {}
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    with contextlib.chdir(tmp_path_factory.mktemp("page")):
        exec("\n".join(blocks), names)
    return names


def critic(**settings):
    """Its value of a state is the sum of the features."""
    return ConsensusLSTD(Network.ring(2), 2, gamma=1, initial_weights=[1, 1], **settings)


def test_epymarl_batches_with_padding(page):
    """One episode terminates after a step, and one meets the time limit after two."""
    batch = {
        "state": torch.tensor([[1.0, 2, 0], [1, 2, 4]])[..., None] * torch.ones(2) / 2,
        "reward": torch.tensor([[3.0, 0, 0], [1, 1, 0]])[..., None] * torch.tensor([0, 2]),
        "terminated": torch.tensor([[1, 0, 0], [0, 0, 0]], dtype=torch.uint8)[..., None],
        "filled": torch.tensor([[1, 1, 0], [1, 1, 1]])[..., None],
    }
    expected = np.array([[2, 0], [2 + 0.95 * 3, 3]])[..., None].repeat(2, -1)
    assert_allclose(page["epymarl_advantages"](critic(), batch), expected, rtol=1e-6)


def test_torchrl_batches(page):
    seen = torch.tensor([[1.0, 2, 4]])[..., None, None] * torch.ones(2, 1) / 2
    after = {
        ("agents", "observation"): seen[:, 1:],
        ("agents", "reward"): torch.tensor([[[0.0, 2], [0, 2]]])[..., None],
        "terminated": torch.tensor([[[False], [True]]]),
        "done": torch.tensor([[[True], [True]]]),
    }
    data = {("agents", "observation"): seen[:, :-1], "next": after}
    advantages = page["torchrl_advantages"](critic(n_copies=1), data)
    assert_allclose(advantages, [[[[2], [2]], [[-1], [-1]]]], rtol=1e-6)
