import pytest
from deployment import LONG_REDIS_TIMEOUT, Deployment
from traffic import TRACKS


@pytest.fixture
def deployment(services):
    """Topics and a catalogue of this test's own, and no worker yet. Histories are short."""
    with Deployment(services | LONG_REDIS_TIMEOUT, history=16) as deployment:
        deployment.create_topics()
        deployment.load_catalog(TRACKS)
        yield deployment


@pytest.fixture(scope="module")
def live(create_service_environment):
    """A deployment with one worker, for a module's tests to share."""
    with Deployment(create_service_environment() | LONG_REDIS_TIMEOUT, history=16) as deployment:
        worker = deployment.start()
        deployment.load_catalog(TRACKS)
        worker.wait_until_ready()
        yield deployment
        worker.stop()
