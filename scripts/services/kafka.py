"""An Apache Kafka broker, from the jars that Maven resolves."""

from __future__ import annotations

import hashlib
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from .process import HOST, USER, Server, find_executable, find_free_port, run_program


def resolve_kafka_jars() -> Path:
    """Return the directory of the broker's jars, which Maven resolves on first use."""
    pom = Path(__file__).parents[1] / "kafka.pom.xml"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "daypart"
    jars = cache / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as temporary_directory:
            copy = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
            run_program(
                "mvn", "-q", "-B", "-f", pom, copy, f"-DoutputDirectory={temporary_directory}/jars"
            )
            with suppress(OSError):  # A concurrent process created `jars` first.
                Path(temporary_directory, "jars").rename(jars)
    return jars


class Kafka(Server):
    """A single Apache Kafka broker in KRaft mode. Automatic topic creation is off."""

    ready_line = "Kafka Server started"

    def __init__(self, config: dict[str, object] | None = None, *, secure: bool = False) -> None:
        super().__init__(secure)
        self.address = f"{HOST}:{self.port}"
        controller = f"{HOST}:{find_free_port()}"
        protocol = "SASL_SSL" if secure else "PLAINTEXT"
        self.config = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.directory / "data",
            "listeners": f"CLIENT://{self.address},CONTROLLER://{controller}",
            "listener.security.protocol.map": f"CLIENT:{protocol},CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "CLIENT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 500,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            # A killed broker can register again only after its previous session expires.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4_000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "num.network.threads": 2,
            "num.io.threads": 2,
            **(self._build_sasl_config() if secure else {}),
            **(config or {}),
        }

    @property
    def environment(self) -> dict[str, str]:
        credentials = {
            "DAYPART_KAFKA_SECURITY": "SASL_SSL",
            "DAYPART_KAFKA_USERNAME": USER,
            "DAYPART_KAFKA_PASSWORD": self.password,
            "DAYPART_KAFKA_CA_FILE": str(self.certificate),
        }
        return {"DAYPART_KAFKA": self.address, **(credentials if self.secure else {})}

    def add_plugin(self, source: Path) -> None:
        """Compile a Java `source` file onto the broker's class path. Call it before `start`."""
        run_program("javac", "-cp", f"{resolve_kafka_jars()}/*", "-d", self.directory, source)

    def _build_sasl_config(self) -> dict[str, object]:
        modules = "org.apache.kafka.common.security"
        scram = f"{modules}.scram.ScramLoginModule required;"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate.name,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.client.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required username="{USER}" '
                f'password="{self.password}" user_{USER}="{self.password}";'
            ),
            "listener.name.client.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.client.scram-sha-512.sasl.jaas.config": scram,
        }

    def _prepare_command(self) -> list[str]:
        options = [
            *("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
            *("-cp", f"{resolve_kafka_jars()}/*:{self.directory}"),
        ]
        properties = self.directory / "server.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in self.config.items()))
        if not (self.directory / "data").exists():
            storage = ["format", "--cluster-id", uuid.uuid4().hex[:21] + "A", "-c", properties]
            if self.secure:
                keystore = self.key.read_text() + self.certificate.read_text()
                (self.directory / "keystore.pem").write_text(keystore)
                credentials = f"[name={USER},password={self.password}]"
                storage += [f"--add-scram=SCRAM-SHA-{bits}={credentials}" for bits in (256, 512)]
            run_program("java", *options, "kafka.tools.StorageTool", *storage)
        return [find_executable("java"), *options, "kafka.Kafka", str(properties)]
