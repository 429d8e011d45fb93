import copy

import numpy as np
import pytest

from marlpe.critics.boxes import boxed
from marlpe.critics.rules.samples import NO_FLAGS, NO_RATIOS, Samples


def test_a_box_refuses_to_be_copied_with_the_addresses_of_the_old_arrays():
    features = np.ones((1, 1, 1, 2))
    box = boxed(Samples(features, np.ones((1, 1, 3)), features, NO_FLAGS, NO_FLAGS, NO_RATIOS))
    assert box.content.features is features
    with pytest.raises(TypeError, match="addresses"):
        copy.deepcopy(box)
