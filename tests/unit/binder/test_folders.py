"""The bindings root on a real disk."""

import os
import stat
import subprocess

import pytest

from holdshort.binder.core.projection import BindingData, Projection
from holdshort.binder.folders import FolderKey, FolderOwner, Folders
from holdshort.contracts.kinds.binding import Variable
from holdshort.runtime.errors import StartupError

PLACE, OWNER = FolderKey("shop", "web", "db"), FolderOwner("db", 1, 1)


def holding(env=(), **entries):
    return Projection(
        "db", BindingData(entries), {}, tuple(Variable(key.upper(), key) for key in env)
    )


def visible(path):
    return {entry.name: entry.read_bytes() for entry in path.iterdir() if entry.is_file()}


@pytest.fixture
def folders(tmp_path):
    return Folders(tmp_path / "root", 0o600, "")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "root/shop/web/db"


def test_a_reader_inside_the_old_version_sees_it_whole_until_it_is_removed(folders, path):
    folders.write(PLACE, OWNER, holding(user=b"a", password=b"a", old=b"a"))
    entered = (path / "..data").resolve()
    assert folders.write(PLACE, OWNER, holding(user=b"b", password=b"\xff", new=b"b"))
    assert visible(path) == {"user": b"b", "password": b"\xff", "new": b"b"}
    assert [(entered / key).read_bytes() for key in ("user", "password")] == [b"a", b"a"]
    assert not (path / "old").is_symlink()
    folders.remove_old_versions(PLACE)
    assert not entered.exists()


def test_only_a_difference_is_written(folders, path):
    folders.write(PLACE, OWNER, holding(user=b"a"))
    assert not folders.write(PLACE, OWNER, holding(user=b"a"))
    (path / "user").write_bytes(b"")
    assert folders.write(PLACE, OWNER, holding(user=b"a"))
    assert visible(path) == {"user": b"a"}


def test_a_new_mode_and_group_reach_every_level(tmp_path, folders, path):
    def rights():
        levels = [path / "user", path / "..data", path, *path.parents[:3]]
        return [(stat.S_IMODE(found.st_mode), found.st_gid) for found in map(os.stat, levels)]

    folders.write(PLACE, OWNER, holding(user=b"a"))
    assert [mode for mode, _ in rights()] == [0o600] + [0o700] * 5
    group = 4242 if os.geteuid() == 0 else os.getegid()
    Folders(tmp_path / "root", 0o640, str(group)).write(PLACE, OWNER, holding(user=b"a"))
    assert rights() == [(0o640, group)] + [(0o750, group)] * 5


def test_an_unknown_group_is_a_clear_error(tmp_path):
    with pytest.raises(StartupError, match="there is no group"):
        Folders(tmp_path, 0o640, "no-such-group")


def test_a_shell_reads_any_value_from_the_env_file_as_text(folders, path):
    value = b'it\'s $(echo x) `y` "z"\n\\ \xff'
    folders.write(PLACE, OWNER, holding(["key"], key=value))
    script = '. ./db.env; printf %s "$KEY"'
    assert subprocess.check_output(["sh", "-c", script], cwd=path.parent) == value
    folders.write(PLACE, OWNER, holding(key=value))
    assert [entry.name for entry in path.parent.iterdir()] == ["db"]


def test_removal_keeps_what_others_put_there(folders, path):
    folders.write(PLACE, OWNER, holding(user=b"a"))
    (path / "notes").write_bytes(b"mine")
    folders.remove(PLACE)
    assert [entry.name for entry in path.iterdir()] == ["notes"]
    folders.remove(PLACE)
    assert folders.scan() == {}
    assert visible(path) == {"notes": b"mine"}


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_link_does_not_lead_out_of_the_root(tmp_path, folders, path, depth):
    outside = tmp_path / "outside"
    outside.mkdir()
    link = [path, *path.parents][depth]
    link.parent.mkdir(parents=True)
    link.symlink_to(outside)
    with pytest.raises(FileExistsError):
        folders.write(PLACE, OWNER, holding(user=b"a"))
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("name", ["..", ".", "", "a/b"])
def test_a_name_does_not_lead_out_of_the_root(folders, name):
    with pytest.raises(ValueError, match="would leave"):
        folders.write(FolderKey("shop", "web", name), OWNER, holding(user=b"a"))
