"""The pass-through of librdkafka options, and OAUTHBEARER on a real broker."""

import json
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from services import Kafka

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.kafka.client import Cluster

CLASSIC_CONSUMER = {"group.id": "g", "session.timeout.ms": 9_000, "heartbeat.interval.ms": 500}


def test_each_client_type_gets_its_own_options():
    options = {"client.rack": "a", "linger.ms": 5, "fetch.min.bytes": 9, "check.crcs": True}
    cluster = Cluster(Settings(kafka_options=options))
    producer, consumer = map(cluster.build_config, [{"linger.ms": 0.5}, CLASSIC_CONSUMER])
    assert [producer.get(name) for name in options] == ["a", "5", None, None]
    assert [consumer.get(name) for name in options] == ["a", None, "9", "true"]
    assert CLASSIC_CONSUMER.items() <= consumer.items()
    assert not cluster.has_consumer_protocol


def test_the_consumer_protocol_sets_its_flag_and_drops_the_classic_options():
    cluster = Cluster(Settings(kafka_options={"group.protocol": "Consumer"}))
    assert cluster.has_consumer_protocol
    assert cluster.build_config(CLASSIC_CONSUMER).keys() & CLASSIC_CONSUMER == {"group.id"}


@pytest.mark.parametrize("name", ["fetch.min.byte", "group.protocol"])
def test_an_invalid_consumer_option_fails_before_any_consumer_exists(name):
    with pytest.raises(DaypartError, match=f"DAYPART_KAFKA_OPTIONS: .*{name}"):
        Cluster(Settings(kafka_options={name: "1"}))


class TokenHandler(BaseHTTPRequestHandler):
    """Grants an unsigned JWT, which the broker's default validator accepts."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        claims = {"sub": "client", "iat": int(time.time()) - 5, "exp": int(time.time()) + 3_600}
        parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
        token = "".join(f"{urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts)
        is_valid = self.headers["Authorization"] == f"Basic {b64encode(b'client:secret').decode()}"
        self.send_response(200 if is_valid else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token} if is_valid else {}).encode())


@pytest.fixture
def token_url():
    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


@pytest.mark.usefixtures("services")
def test_oauth_and_the_consumer_protocol_work_on_a_real_broker(token_url):
    login_module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    broker_config = {
        "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.mechanism.inter.broker.protocol": "OAUTHBEARER",
        "listener.name.client.oauthbearer.sasl.jaas.config": (
            f'{login_module} required unsecuredLoginStringClaim_sub="broker";'
        ),
    }
    with Kafka(broker_config) as kafka:
        cluster = Cluster(
            Settings(
                kafka=kafka.address,
                kafka_security="SASL_PLAINTEXT",
                kafka_sasl_mechanism="OAUTHBEARER",
                kafka_oauth_token_url=token_url,
                kafka_username="client",
                kafka_password="secret",
                kafka_options={"group.protocol": "consumer"},
            )
        )
        admin = AdminClient(cluster.build_config({}))
        admin.create_topics([NewTopic("plays", 1)], request_timeout=60)["plays"].result()
        producer = Producer(cluster.build_config({}))
        producer.produce("plays", b"value")
        assert producer.flush(60) == 0
        options = CLASSIC_CONSUMER | {"auto.offset.reset": "earliest"}
        with Consumer(cluster.build_config(options)) as consumer:
            consumer.subscribe(["plays"])
            assert consumer.poll(60).value() == b"value"
            assert consumer.assignment() == [TopicPartition("plays", 0)]
            description = admin.describe_consumer_groups(["g"])["g"].result()
            assert description.type.name == "CONSUMER"
