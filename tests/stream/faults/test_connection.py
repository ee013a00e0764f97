"""`Connection` against real Redis servers that fail over, hang and move."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from services import HOST, Redis, RedisCluster, Sentinel, find_free_port

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.errors import OutageError, ServiceError
from daypart.stream.store.connection import Connection

pytestmark = pytest.mark.usefixtures("create_service_environment")
KEYS = [b"key:{%d}:%d" % (index % 7, index) for index in range(60)] + [b"untagged", b"empty{}tag"]


def connect(url):
    return Connection(Settings(redis=url))


async def retry_outages(operation):
    deadline = time.monotonic() + 30
    while True:
        try:
            return await operation()
        except OutageError:
            assert time.monotonic() < deadline
            await asyncio.sleep(0.05)


async def write_keys(redis, value):
    return await redis.execute_pipeline([("SET", key, value + key) for key in KEYS], 0.3)


async def check_keys(redis, value):
    assert await redis.get_values(KEYS) == [value + key for key in KEYS]


@asynccontextmanager
async def serve_proxy(targets):
    """Forward each new connection to `targets[0]`, as a DNS name does. Yield the URL."""

    async def copy_stream(reader, writer):
        try:
            while chunk := await reader.read(1 << 16):
                writer.write(chunk)
        finally:
            writer.close()

    async def forward_connection(reader, writer):
        target_reader, target_writer = await asyncio.open_connection(HOST, targets[0].port)
        copies = copy_stream(reader, target_writer), copy_stream(target_reader, writer)
        await asyncio.gather(*copies, return_exceptions=True)

    async with await asyncio.start_server(forward_connection, HOST, 0) as server:
        yield f"redis://{HOST}:{server.sockets[0].getsockname()[1]}"
        server.abort_clients()


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster() as cluster:
        yield cluster


@pytest.fixture
def primary():
    with Redis() as server:
        yield server


@pytest.fixture
def replica(primary):
    with Redis() as server:
        server.replicate(primary)
        yield server


@pytest.mark.parametrize("server", ["primary", "cluster"])
async def test_replies_have_redis_py_types(request, server):
    async with connect(request.getfixturevalue(server).url) as redis:
        assert await redis.get_values(KEYS[:9]) == [None] * 9
        assert await write_keys(redis, b"\0\xff") == [True] * len(KEYS)
        await check_keys(redis, b"\0\xff")
        await redis.execute_pipeline([("HSET", "h", "f", 1), ("ZADD", "z", 1.5, memoryview(b"m"))])
        commands = [("HGETALL", "h"), ("HSCAN", "h", 0), ("ZSCAN", "z", 0)]
        expected = [{b"f": b"1"}, (0, {b"f": b"1"}), (0, [(b"m", 1.5)])]
        assert await redis.execute_pipeline(commands) == expected
        assert all([await redis.execute_command("MEMORY", "USAGE", key) for key in KEYS[:7]])
        assert {info["role"] for info in await redis.execute_on_primaries("INFO")} == {"master"}
        assert {key async for keys in redis.scan_keys(b"key:*") for key in keys} == {*KEYS[:60]}
        with pytest.raises(ServiceError, match="WRONGTYPE") as error:
            await redis.execute_command("GET", "h")
        assert not isinstance(error.value, OutageError)


@pytest.mark.parametrize("fault", ["demoted", "hung"])
async def test_failover_behind_one_address_costs_one_error(primary, replica, fault):
    targets = [primary]
    async with serve_proxy(targets) as url, connect(url) as redis:
        await asyncio.gather(*(write_keys(redis, b"old") for _ in range(5)))  # five connections
        replica.promote()
        primary.replicate(replica) if fault == "demoted" else primary.pause()
        targets[0] = replica
        with pytest.raises(OutageError):
            await write_keys(redis, b"new")
        await asyncio.gather(*(write_keys(redis, b"new") for _ in range(5)))
        await check_keys(redis, b"new")


@pytest.mark.parametrize(
    "commands",
    [
        ["CONFIG SET min-replicas-to-write 1"],
        ["CONFIG SET maxmemory 1"],
        ["CONFIG SET replica-serve-stale-data no replica-read-only no", "REPLICAOF {host} {port}"],
    ],
    ids=["NOREPLICAS", "OOM", "MASTERDOWN"],
)
async def test_server_states_are_outages(primary, commands):
    async with connect(primary.url) as redis:
        await redis.execute_command("PING")
        for command in commands:
            primary.execute_command(*command.format(host=HOST, port=primary.port).split())
        for command in ("EVAL", "return redis.call('SET', KEYS[1], 1)", 1, "k"), ("SET", "k", 1):
            with pytest.raises(OutageError):
                await redis.execute_command(*command)


@pytest.mark.parametrize("appendonly", ["yes", "no"])
async def test_idle_connections_survive_a_snapshot_restore(appendonly):
    with Redis({"appendonly": appendonly}) as server:
        async with connect(server.url) as redis:
            await write_keys(redis, b"old")
            snapshot = server.save_snapshot()
            await write_keys(redis, b"new")
            await asyncio.to_thread(server.restore_snapshot, snapshot)
            await check_keys(redis, b"old")


async def test_sentinel_failover_with_one_sentinel_hung(primary, replica):
    with Sentinel(primary) as sentinel, Sentinel(primary) as hung_sentinel:
        hung_sentinel.pause()
        sentinel.wait_for_replica(replica)
        url = sentinel.url.replace("//", f"//{HOST}:{hung_sentinel.port},")
        async with connect(url) as redis:
            await write_keys(redis, b"old")
            primary.pause()
            await retry_outages(lambda: write_keys(redis, b"new"))
        assert replica.execute_command("GET", "untagged") == "newuntagged"
        async with connect(sentinel.url.replace(sentinel.service, "other")) as redis:
            with pytest.raises(ServiceError, match="no service named 'other'"):
                await redis.execute_command("PING")


async def test_sentinel_and_primary_have_separate_passwords(primary):
    with Sentinel(primary) as sentinel:
        sentinel.execute_command("ACL", "SETUSER", "default", "resetpass", ">one")
        primary.execute_command("ACL", "SETUSER", "app", "on", ">t/wo", "~*", "+@all")
        url = f"redis+sentinel://app:t%2Fwo@{HOST}:{sentinel.port}/daypart/3?sentinel_password=one"
        async with connect(url) as redis:
            assert await redis.execute_command("ACL", "WHOAMI") == b"app"
            await redis.execute_command("SET", "k", "v")
        assert primary.execute_command("-n", 3, "GET", "k") == "v"


@pytest.mark.parametrize("path", ["", "/", "/service/x", "/service/0?unknown=1", ",/service"])
def test_invalid_sentinel_url_is_rejected_without_its_password(path):
    with pytest.raises(DaypartError, match="is not a URL") as error:
        connect(f"redis+sentinel://:hunter2@{HOST}:{find_free_port()}{path}")
    assert "hunter2" not in str(error.value)


async def test_migrating_slot_is_followed(cluster):
    source, target = cluster.nodes[:2]
    slot = source.execute_command("CLUSTER", "KEYSLOT", "{b}")  # 3300, on the first node
    source_id, target_id = (node.execute_command("CLUSTER", "MYID") for node in (source, target))
    async with connect(cluster.url) as redis:
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        assert await redis.execute_pipeline([("INCR", "{b}"), ("INCR", "{b}")]) == [1, 2]  # ASK
        for node in target, source:
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        assert await redis.execute_command("INCR", "{b}") == 3  # MOVED


async def test_cluster_is_followed_to_a_lagging_replica_and_to_new_addresses(cluster):
    with RedisCluster() as old_cluster:
        targets = old_cluster.nodes[:1]
        replica = old_cluster.add_replica(targets[0])
        async with serve_proxy(targets) as url, connect(url) as redis:
            await write_keys(redis, b"old")
            replica.wait_for_replication(targets[0])
            replica.stop_replication()
            await write_keys(redis, b"new")
            targets[0].pause()  # also the seed
            replica.promote()
            values = await retry_outages(lambda: redis.get_values(KEYS, 0.3))
            assert {value[:3] for value in values} == {b"old", b"new"}

            for node in (*old_cluster.nodes, replica):
                node.kill()
            targets[0] = cluster.nodes[0]
            await retry_outages(lambda: write_keys(redis, b"moved"))
            await check_keys(redis, b"moved")
