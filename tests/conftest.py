"""Fixtures for every test: the real data, the real services, and a clean environment."""

import os
import secrets
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from services import HOST, find_free_port

# Removed before any test is imported, so that a developer's settings affect no test.
DAYPART_VARIABLES = {
    name: os.environ.pop(name) for name in list(os.environ) if name.startswith("DAYPART_")
}

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of real data beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def create_service_environment():
    """A factory of `services` values, for fixtures with a wider scope than one test."""
    names = ["DAYPART_KAFKA", "DAYPART_REDIS"]
    if not all(map(DAYPART_VARIABLES.get, names)):
        pytest.skip("needs Kafka and Redis: run `scripts/with-services make test`")
    return lambda: {
        **{name: DAYPART_VARIABLES[name] for name in names},
        "DAYPART_PREFIX": f"test-{secrets.token_hex(6)}",
        "DAYPART_HTTP": f"{HOST}:{find_free_port()}",
    }


@pytest.fixture
def services(create_service_environment):
    """The DAYPART_* variables of a worker, with a prefix and an HTTP port unique to this test."""
    return create_service_environment()


def _fail_if_skipped(report):
    if DAYPART_VARIABLES.get("DAYPART_TESTS_STRICT") == "1" and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped under DAYPART_TESTS_STRICT: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
