import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from results import contents

from s4hci import InputError
from s4hci.results.folder import Folder


def write(path, texts, overwrite=False, kind="result"):
    with Folder.at(path, kind, ["a.txt"], overwrite).writing() as stage:
        for name, text in texts.items():
            (stage / name).write_text(text)


def test_overwriting_replaces_the_earlier_set_and_keeps_everything_else(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    write(tmp_path, {"a.txt": "old", "stale.txt": "old"})
    with pytest.raises(InputError, match="--overwrite"):
        write(tmp_path, {"a.txt": "new"})
    assert (tmp_path / "a.txt").read_text() == "old"
    write(tmp_path, {"a.txt": "new"}, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "s4hci-result.json", "thesis.tex"]
    assert (tmp_path / "a.txt").read_text() == "new"


@pytest.mark.parametrize("name", ["a.txt", "unforeseen.txt"])
def test_a_users_file_of_the_same_name_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is not part of"):
        write(tmp_path, {name: "ours"}, overwrite=True)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_folder_or_link_in_place_of_an_earlier_file_is_left_alone(tmp_path):
    write(tmp_path, {"a.txt": "old", "b.txt": "old"})
    (tmp_path / "b.txt").unlink()
    (tmp_path / "b.txt").mkdir()
    (tmp_path / "b.txt" / "mine").write_text("mine")
    write(tmp_path, {"a.txt": "new"}, overwrite=True)
    assert (tmp_path / "b.txt" / "mine").read_text() == "mine"
    (tmp_path / "a.txt").unlink()
    (tmp_path / "a.txt").symlink_to(tmp_path / "b.txt" / "mine")
    with pytest.raises(InputError, match="never replaced"):
        write(tmp_path, {"a.txt": "newer"}, overwrite=True)


def test_an_input_among_the_earlier_files_is_refused(tmp_path):
    write(tmp_path, {"a.txt": "old"})
    with pytest.raises(InputError, match="is an input"):
        Folder.at(tmp_path, "result", [], True).check([tmp_path / "a.txt"])


def test_sets_of_different_kinds_share_a_folder(tmp_path):
    write(tmp_path, {"a.txt": "result"})
    with Folder.at(tmp_path, "inspection", ["b.txt"], True).writing() as stage:
        (stage / "b.txt").write_text("picture")
    assert (tmp_path / "a.txt").read_text() == "result"


def test_an_edited_manifest_removes_nothing_outside_the_folder(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    write(tmp_path / "out", {"a.txt": "old"})
    (tmp_path / "out" / "s4hci-result.json").write_text(json.dumps({"files": ["a.txt", "../mine.txt", ".."]}))
    write(tmp_path / "out", {"a.txt": "new"}, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"


@pytest.mark.parametrize("place", ["out", "new/deep/out"])
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "full"), InputError)],
)
def test_a_fault_while_writing_leaves_the_disk_as_it_was(tmp_path, place, fault, raised):
    write(tmp_path / "out", {"a.txt": "old"})
    before = contents(tmp_path)
    with pytest.raises(raised), Folder.at(tmp_path / place, "result", [], True).writing() as stage:
        (stage / "a.txt").write_text("half")
        raise fault
    assert contents(tmp_path) == before


@pytest.mark.parametrize("links", [True, False])
def test_the_names_show_one_whole_set_after_every_move(tmp_path, monkeypatch, links):
    old, new, seen = {"a.txt": "old", "b.txt": "old"}, {"a.txt": "new", "c.txt": "new"}, []
    write(tmp_path, old)

    def replace(source, target):
        os.replace(source, target)  # noqa: PTH105
        seen.append({path.name: path.read_text() for path in tmp_path.glob("*.txt") if path.exists()})

    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(Path, "replace", replace)
    if not links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    write(tmp_path, new, overwrite=True)
    assert seen[-1] == new and not any(path.is_symlink() or path.is_dir() for path in tmp_path.iterdir())
    assert all(state in (old, new) if links else "old" not in state.values() for state in seen)


@pytest.mark.parametrize("move", range(9))
def test_a_killed_overwrite_is_settled_by_the_next(tmp_path, monkeypatch, move):
    write(tmp_path / "out", {"a.txt": "old", "b.txt": "old"})
    calls = iter(range(100))

    def replace(source, target):
        if next(calls) == move:  # as the disk would be left
            shutil.copytree(tmp_path / "out", tmp_path / "killed", symlinks=True)
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace)
    write(tmp_path / "out", {"a.txt": "new", "c.txt": "new", "d.txt": "new"}, overwrite=True)
    write(tmp_path / "killed", {"a.txt": "third"}, overwrite=True)
    assert [(path.name, path.read_text()) for path in (tmp_path / "killed").glob("*.txt")] == [
        ("a.txt", "third")
    ]


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    for path in (tmp_path / "file", tmp_path / "file" / "out"):
        with pytest.raises(InputError, match="is a file"):
            Folder.at(path, "result", [], True)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_refused(tmp_path):
    (tmp_path / "locked").mkdir(0o500)
    with pytest.raises(InputError, match="cannot be written"):
        Folder.at(tmp_path / "locked" / "out", "result", [], False)
