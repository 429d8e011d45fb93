"""Names that the chosen font cannot draw. Warnings are errors here, so none goes unseen."""

import io
from pathlib import Path

import matplotlib
import pytest
from matplotlib import font_manager

from marlpe import Study, aggregate, compare
from marlpe.drawing import lettering

ONLY_IN_STIX = "\u210a"


@pytest.fixture(autouse=True)
def installed_fonts(monkeypatch, tmp_path):
    """Those that come with matplotlib, and a damaged one."""
    (tmp_path / "damaged.ttf").write_bytes(b"no font")
    bundled = Path(matplotlib.get_data_path()).glob("fonts/ttf/*.ttf")
    paths = [str(path) for path in (tmp_path / "damaged.ttf", *bundled)]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    lettering._installed_fonts.cache_clear()
    lettering._family_with.cache_clear()


def compared(*names):
    policies = dict.fromkeys(names, "random")
    return compare("marlpe/three_state", policies, horizon=3, episodes=4, critic=None)


def test_a_figure_warns_once_and_keeps_the_names_apart():
    comparison = compared("甲", "乙 🚀")
    for result in (comparison, aggregate({"task": comparison}, {"task": (0, 9)})):
        with pytest.warns(UserWarning, match="No installed font can draw 乙 甲 🚀") as caught:
            figure = result.plot()
        assert [each.filename for each in caught] == [__file__]
        labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
        assert labels == [r"\u7532", r"\u4e59 \U0001f680"]
    figure.savefig(io.BytesIO(), format="pdf")


def test_another_installed_font_steps_in():
    figure = compared(ONLY_IN_STIX, "Erdős").plot()
    figure.savefig(io.BytesIO(), format="png")
    assert figure.axes[0].get_yticklabels()[0].get_text() == ONLY_IN_STIX


def test_a_study_has_one_note_for_all_of_its_figures(tmp_path):
    study = Study(
        env="marlpe/three_state",
        samples=20,
        every=10,
        trials=1,
        learners={"critic": "lstd", "label": "甲"},
        plots=[{"x": "samples"}, {"x": "samples", "title": "乙"}],
    )
    (note,) = study.run(tmp_path / "out", workers=1).notes
    assert note.startswith("No installed font can draw 乙 甲, so")
