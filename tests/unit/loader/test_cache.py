import pytest

from holdshort.loader.cache import FORMAT_VERSION, open_cache
from holdshort.runtime.errors import StartupError


@pytest.mark.parametrize(
    ("mark", "complaint"),
    [(f"{FORMAT_VERSION + 1}\n", "run a newer Holdshort"), ("2.0-é", "no format version")],
)
def test_a_cache_of_another_format_is_refused_and_left_alone(tmp_path, mark, complaint):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    with open_cache(tmp_path):
        assert (tmp_path / "loader-0/format").read_text() == f"{FORMAT_VERSION}\n"
    (tmp_path / "loader-0/format").write_text(mark)
    (tmp_path / "loader-0/bundle-1").mkdir()
    (tmp_path / "loader-0/bundle-1/what-a-start-removes.part").write_text("kept")
    before = contents()
    with pytest.raises(StartupError, match=complaint), open_cache(tmp_path):
        pass
    assert contents() == before
