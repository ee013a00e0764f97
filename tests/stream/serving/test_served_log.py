from collections import Counter
from types import SimpleNamespace

from daypart.ranking.assignment import assign_arm
from daypart.ranking.rerank import EncodedResponse
from daypart.schemas.served import SERVED_LIST
from daypart.schemas.settings import Settings
from daypart.stream.observability.metrics import Metrics
from daypart.stream.serving.served_log import ServedLog, mark_unlogged

EXPERIMENT = {"name": "test", "arms": {"a": {"share": 0.5}, "b": {"share": 0.5}}}


class RecordingLog:
    def __init__(self, **settings):
        self.settings, self.now, self.messages = Settings(experiment=EXPERIMENT, **settings), 0, []
        broker = SimpleNamespace(offer_message=self.record_message)
        self.log = ServedLog(self.settings, broker, Metrics(), lambda: self.now)

    def record_message(self, _topic, _key, value):
        self.messages.append(SERVED_LIST.validate_json(value))
        return True

    def serve_requests(self, requests):
        """Serve `requests` in the next second, and return what is logged."""
        self.now, self.messages = self.now + 1, []
        fields = {
            "timestamp": "2024-03-05T06:00:00.000Z",
            "scorer": "blend",
            "weights_version": "v",
        }
        fields |= {"holdout": False, "degraded": False}
        responses = [
            EncodedResponse(
                b"",
                fields | {"arm": assign_arm(request["user_id"], self.settings.experiment)},
                [candidate["track_id"] for candidate in request["candidates"][::-1]],
            )
            for request in requests
        ]
        self.log.log_responses(requests, responses)
        return self.messages


def build_request(user, candidate_count=1):
    candidates = [{"track_id": f"t{i}", "score": i / 2} for i in range(candidate_count)]
    return {"request_id": "r", "user_id": f"u{user}", "candidates": candidates}


def test_a_message_holds_the_request_and_the_top_of_the_response():
    request = build_request(0, 60)
    [message] = RecordingLog().serve_requests([request, mark_unlogged(request)])
    assert (message["request"], message["experiment"]) == (request, "test")
    assert message["track_ids"] == [f"t{i}" for i in range(59, 9, -1)]


def test_a_sampled_user_has_every_list_logged():
    requests = [build_request(user) for user in range(500)] * 2
    messages = RecordingLog(served_sample=0.2).serve_requests(requests)
    counts = Counter(message["request"]["user_id"] for message in messages)
    assert set(counts.values()) == {2}
    assert 75 < len(counts) < 125
    assert not RecordingLog(served_sample=0).serve_requests(requests)


def test_the_rate_limit_is_fair_even_if_one_arm_always_comes_first():
    log = RecordingLog(served_per_second=500)
    requests = [build_request(user) for user in range(4_000)]
    requests.sort(key=lambda request: assign_arm(request["user_id"], log.settings.experiment))
    assert len(log.serve_requests(requests)) == 500
    counts = Counter(message["arm"] for message in log.serve_requests(requests))
    assert 160 < counts["a"] < 240
    assert 160 < counts["b"] < 240
