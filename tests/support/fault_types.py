"""The faults of the fault run."""

import asyncio
from contextlib import contextmanager, suppress

import redis
from traffic import build_request
from worker_process import wait_until

FAULT_TYPES = []


def _register_fault(steps):
    FAULT_TYPES.append(contextmanager(steps))
    return FAULT_TYPES[-1]


class Faults:
    """Each fault is injected, yields while traffic continues, and is repaired once observed.

    `servers` is a Kafka, a proxy or None, a Redis replica, its primary, and any other primaries.
    """

    def __init__(self, servers, deployment, rng):
        self._kafka, self._proxy, self._replica, self._primary, *self._other_primaries = servers
        self._deployment, self._rng = deployment, rng
        self.group = "group"
        self.erased_users = []
        self.workers = [self._start_worker(), self._start_worker()]
        self.wait_until_stable()

    def wait_until_stable(self):
        for worker in self.workers:
            worker.wait_until_ready()
        wait_until(lambda: self._count_members() == 2)
        self._deployment.wait_until_drained(group=self.group)
        self._deployment.wait_until_recovered()

    @_register_fault
    def kill_worker(self):
        self._choose_worker().kill()
        yield
        self.workers[0] = self._start_worker()

    @_register_fault
    def restart_worker(self):
        yield
        self._choose_worker().stop()
        self.workers[0] = self._start_worker()

    @_register_fault
    def pause_worker_past_session(self):
        self._choose_worker().pause()
        yield
        wait_until(lambda: self._count_members() == 1)
        self.workers[0].resume()

    @_register_fault
    def kill_redis(self):
        self._primary.kill()
        yield
        self._wait_until_retrying()
        self._primary.start()

    @_register_fault
    def pause_redis(self):
        self._primary.pause()
        request = build_request("r", "u", size=200)
        yield
        wait_until(lambda: all(w.rerank(request)["degraded"] for w in self.workers))
        self._primary.resume()

    @_register_fault
    def fill_redis(self):
        self._primary.execute_command("CONFIG", "SET", "maxmemory", 1)
        yield
        self._wait_until_retrying()
        self._primary.execute_command("CONFIG", "SET", "maxmemory", 0)

    @_register_fault
    def force_eviction(self):
        """Fill Redis with another application's expiring keys, until it evicts them."""
        with redis.Redis.from_url(self._primary.url) as node:
            evicted_count = node.info("stats")["evicted_keys"]
            node.config_set("maxmemory", node.info("memory")["used_memory"] + (4 << 20))
            yield
            while node.info("stats")["evicted_keys"] < evicted_count + 200:
                key = f"cache:{self._rng.random()}"
                with suppress(redis.ResponseError):  # it is full, or the slot is another node's
                    node.set(key, bytes(50_000), ex=60)
                if node.info("keyspace")["db0"]["expires"] == 0 and self._is_retrying():
                    node.config_set("maxmemory", node.info("memory")["used_memory"] + (4 << 20))
            node.config_set("maxmemory", 0)

    @_register_fault
    def restore_snapshot(self):
        snapshot = self._primary.save_snapshot()
        self._erase_user()
        yield from self._wait_for_commit()
        self._primary.restore_snapshot(snapshot)

    @_register_fault
    def flush_redis(self):
        self._erase_user()
        yield from self._wait_for_commit()
        for node in self._primary, *self._other_primaries:
            node.execute_command("FLUSHALL")

    @_register_fault
    def promote_lagging_replica(self):
        self._replica.replicate(self._primary)
        self._replica.stop_replication()
        self._erase_user()
        yield from self._wait_for_commit()
        self._primary.kill()
        self._replica.promote()
        self._primary, self._replica = self._replica, self._primary
        if self._proxy:
            self._proxy.redis = self._primary
        self._replica.start()

    @_register_fault
    def kill_rebuild(self):
        previous = self._deployment.read_rebuild_lease()
        with self._deployment.start_command("rebuild", group=self.group) as process:
            wait_until(lambda: self._deployment.read_rebuild_lease() not in {None, previous})
            yield
            wait_until(lambda: process.poll() is not None or self._count_members("rebuild"))
            process.kill()

    @_register_fault
    def rebuild_profiles(self):
        self._erase_user()
        yield
        self._deployment.run_json("rebuild", group=self.group)

    @_register_fault
    def drop_redis_replies(self):
        self._proxy.replies_to_drop = 5
        yield
        wait_until(lambda: not self._proxy.replies_to_drop)

    @_register_fault
    def flush_scripts(self):
        self._primary.execute_command("SCRIPT", "FLUSH")
        yield

    @_register_fault
    def kill_broker(self):
        self._kafka.kill()
        yield
        self._kafka.start()

    @_register_fault
    def replace_consumer_group(self):
        for worker in self.workers:
            worker.kill()
        yield
        self.group += "x"
        self.workers = [self._start_worker(), self._start_worker()]

    @_register_fault
    def recreate_events_topic(self):
        self.wait_until_stable()  # unread messages would be deleted with the topic
        self._deployment.recreate_topic("events")
        yield

    def _start_worker(self):
        return self._deployment.start(group=self.group)

    def _choose_worker(self):
        self._rng.shuffle(self.workers)
        return self.workers[0]

    def _erase_user(self):
        user = f"erased{len(self.erased_users)}"
        assert self._deployment.read_profiles([user])[user]
        self._deployment.run_json("forget", user)
        self.erased_users = [*self.erased_users, user]

    def _wait_for_commit(self):
        """Yield, and then wait until events that were sent after the call are committed."""
        topic = self._deployment.settings.get_topic_name("events")
        ends = self._deployment.get_end_offsets("events")
        yield

        def has_passed_ends():
            request = self._deployment.topics.get_commits(topic, f"{self.group}.profiles")
            return any(commit.offset > ends[p] for p, commit in asyncio.run(request).items())

        wait_until(has_passed_ends)

    def _count_members(self, agent="profiles"):
        return sum(map(bool, self._deployment.get_assignment_sizes(agent, self.group)))

    def _is_retrying(self):
        return any(worker.get_metric("waiting", agent="profiles") for worker in self.workers)

    def _wait_until_retrying(self):
        wait_until(self._is_retrying)
