from pathlib import Path


def test_every_test_file_holds_a_test():
    """pytest passes over an emptied file without a word."""
    files = Path(__file__).parent.rglob("test_*.py")
    assert [path.name for path in files if "def test_" not in path.read_text("utf-8")] == []
