import errno
import os

import numpy as np
import pytest

from marlpe import Transitions
from marlpe._core import storage


def read(path, kind="thing"):
    with storage.read(path, kind) as tree:
        return tree


def test_a_tree_comes_back_whole_under_exactly_its_name(tmp_path):
    tree = {"a": [1, 2.5, "é\n", None], "b": ("x", (1, 2)), "c": {"d": np.arange(3)}, "e": np.inf}
    storage.write(tmp_path / "no_suffix", "thing", tree)
    np.testing.assert_equal(read(tmp_path / "no_suffix"), tree)
    assert [path.name for path in tmp_path.iterdir()] == ["no_suffix"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file.npz"
    storage.write(path, "thing", {"a": 1})
    with pytest.raises(ValueError, match="array of objects"):
        storage.write(path, "thing", {"a": np.ones(9), "b": np.array([object()])})
    assert read(path) == {"a": 1}
    assert list(tmp_path.iterdir()) == [path]


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "file.npz").touch(mode=0o600)
    mode = path.stat().st_mode
    storage.write(path, "thing", {})
    assert path.stat().st_mode == mode


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere.file"):
        storage.write(tmp_path / "nowhere" / "file", "thing", {})


def test_any_damage_is_reported_as_such(tmp_path):
    path = tmp_path / "file.npz"
    storage.write(path, "thing", {"a": np.arange(50.0)})
    good = path.read_bytes()
    flipped = [good[:k] + bytes([good[k] ^ 0x55]) + good[k + 1 :] for k in range(0, len(good), 3)]
    for content in [b"", b"text", good[:-40], *flipped]:
        path.write_bytes(content)
        try:
            outcome = read(path)["a"].tolist()
        except ValueError as error:
            outcome = str(error)
        assert outcome == list(range(50)) or "is damaged" in outcome


def test_other_kinds_and_newer_formats_are_named(tmp_path, monkeypatch):
    storage.write(tmp_path / "a", "critic", {})
    with pytest.raises(ValueError, match="holds a critic, not a report"):
        read(tmp_path / "a", "report")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", 99)
        storage.write(tmp_path / "b", "thing", {})
    with pytest.raises(ValueError, match="format 99.*upgrade marlpe"):
        read(tmp_path / "b")


def test_transitions_come_back_whole(tmp_path):
    rng = np.random.default_rng(0)
    flags = rng.random((2, 5)) < 0.5
    saved = Transitions(*rng.random((3, 5, 2)), *flags, ("a", (0, 1)), np.arange(5), True)
    saved.save(tmp_path / "log.npz")
    np.testing.assert_equal(vars(Transitions.load(tmp_path / "log.npz")), vars(saved))
    assert len(saved[1:3]) == 2
    assert saved[1:3].times.tolist() == [1, 2]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_write_that_is_cut_short_leaves_only_the_old_file(tmp_path, fault):
    (path := tmp_path / "plot.png").write_bytes(b"old")

    def write():
        with storage.replacing(path) as file:
            file.write(b"new")
            raise fault

    with pytest.raises(type(fault), match="No space left.*plot.png" if fault.args else None):
        write()
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == {path: b"old"}


@pytest.mark.skipif(os.name != "posix", reason="only there are pipes files")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with storage.replacing(pipe) as file:
        file.write(b"new")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"new", True)
    os.close(reader)


@pytest.mark.parametrize(
    "tree", ["[" * 100_000, "[1]", '{"speed": 1}'], ids=["deep", "a list", "other keys"]
)
def test_a_misshapen_header_is_refused_with_the_files_name(tmp_path, tree):
    header = f'{{"kind": "transitions", "format": 1, "tree": {tree}}}'
    np.savez(tmp_path / "log.npz", header=np.bytes_(header))
    with pytest.raises(ValueError, match="log.npz is not a marlpe transitions file, or is damaged"):
        Transitions.load(tmp_path / "log.npz")


def test_a_value_that_is_refused_is_traced_to_its_file(tmp_path):
    storage.write(tmp_path / "a", "thing", {"n": "many"})
    refused = pytest.raises(ValueError, match="cannot load .*a: invalid literal")
    with refused, storage.read(tmp_path / "a", "thing") as tree:
        int(tree["n"])
