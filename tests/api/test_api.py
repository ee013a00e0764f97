import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from daypart import api

DOC_PATH = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("".join(re.findall(r"```python\n(.*?)```", DOC_PATH.read_text(), re.DOTALL)), namespace)
    assert namespace["response"]["context"] == {"time_of_day": "morning"}
    conditions = [response["context"]["time_of_day"] for response in namespace["responses"]]
    assert conditions == ["morning", "night"]
    assert namespace["report"].facts["scored"] > 100
    assert namespace["fitted"].weights.version == namespace["weights"].version


def test_every_public_name_loads_and_is_documented():
    for name in api.__all__:
        assert getattr(api, name).__name__ == name
        assert name in DOC_PATH.read_text()
    assert not hasattr(api, "nothing")


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("__all__", "numpy"),
        ("read_profile", "numba"),
        ("Reranker", "pandas"),
        ("Reranker", "redis"),
    ],
)
def test_a_name_imports_only_what_it_needs(name, library):
    code = f"import sys; from daypart import api; api.{name}; sys.exit({library!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_model_accepts_column_aliases_and_round_trips_through_save(tmp_path):
    ratings = pd.DataFrame(
        {"userID": 1, "itemid": 7, "Rating": [5, 1] * 20, "mood": ["glad", "sad"] * 20}
    )
    api.train(ratings, "shrunk", contexts="mood").save(tmp_path / "model")
    predicted = api.Model.load(tmp_path / "model").predict(ratings.head(2))
    assert predicted == pytest.approx([5, 1], abs=0.5)
