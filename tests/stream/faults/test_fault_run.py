import pytest
from fault_run import run_faults


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("services")
def test_a_short_fault_run_leaves_exact_profiles_and_answers_every_request():
    run_faults(count=20_000, rounds=1, seed=1, history=64, shards=8)
