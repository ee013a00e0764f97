import pytest


@pytest.fixture
def write_file(tmp_path):
    """Write text or bytes under a name, and return its path."""

    def write_content(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content
