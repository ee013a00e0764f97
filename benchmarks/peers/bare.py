"""The baseline for a stream: fetch the bytes and commit, with no work in between."""

from confluent_kafka import Consumer

from benchmarks.peers.common import GROUP, KAFKA, PREFIX

if __name__ == "__main__":
    consumer = Consumer(
        {
            "bootstrap.servers": KAFKA,
            "group.id": GROUP,
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 10,
        }
    )
    consumer.subscribe([f"{PREFIX}.events"])
    while True:
        if [message.value() for message in consumer.consume(2_000, timeout=0.05)]:
            consumer.commit()
