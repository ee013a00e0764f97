"""Real Kafka and Redis servers on free loopback ports, for tests and benchmarks.

    with Kafka() as kafka, Redis({"appendonly": "yes"}) as redis:
        environment = kafka.environment | redis.environment
        redis.kill()
        redis.start()  # on the same port, with the same data

        with Redis() as replica:
            replica.replicate(redis)
            replica.stop_replication()  # it misses all later writes
            redis.kill()
            replica.promote()

Only the standard library is used, so that any `python3` from 3.11 on can run `with-services`.
"""

from .kafka import Kafka
from .process import HOST, ServiceError, find_free_port, wait_until
from .redis import Redis, RedisCluster, Sentinel, Valkey

__all__ = [
    "HOST",
    "Kafka",
    "Redis",
    "RedisCluster",
    "Sentinel",
    "ServiceError",
    "Valkey",
    "find_free_port",
    "wait_until",
]
