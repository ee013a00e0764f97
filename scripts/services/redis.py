"""Redis, Valkey, Sentinel and Redis Cluster."""

from __future__ import annotations

import shutil
from contextlib import ExitStack

from .process import HOST, USER, Server, find_executable, find_free_port, run_program, wait_until


class Redis(Server):
    """A Redis server that keeps nothing on disk, unless `config` says so."""

    program = "redis-server"
    ready_line = "Ready to accept connections"

    def __init__(self, config: dict[str, object] | None = None, *, secure: bool = False) -> None:
        super().__init__(secure)
        self.config = {"bind": HOST, "port": self.port, "save": '""', "repl-diskless-sync-delay": 0}
        self.url = f"redis://{HOST}:{self.port}/0"
        if secure:
            self.config |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": self.certificate.name,
                "tls-key-file": self.key.name,
                "tls-auth-clients": "no",
                "user default": "off",
                f"user {USER}": f"on >{self.password} ~* &* +@all -@admin",
            }
            credentials = f"{USER}:{self.password}"
            self.url = (
                f"rediss://{credentials}@{HOST}:{self.port}/0?ssl_ca_certs={self.certificate}"
            )
        self.config |= config or {}

    @property
    def environment(self) -> dict[str, str]:
        return {"DAYPART_REDIS": self.url}

    def execute_command(self, *command: object) -> str:
        """Run `command` with redis-cli, without TLS or a password, and return its output."""
        return run_program("redis-cli", "-e", "-h", HOST, "-p", self.port, *command).strip()

    def get_replication_info(self) -> dict[str, str]:
        lines = self.execute_command("INFO", "replication").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def save_snapshot(self) -> bytes:
        """Return an RDB snapshot of the current data."""
        self.execute_command("SAVE")
        path = self.directory / "dump.rdb"
        snapshot = path.read_bytes()
        path.unlink()  # or the next start would load it
        return snapshot

    def restore_snapshot(self, snapshot: bytes) -> None:
        """Kill the server, and start it with only the data of `snapshot`."""
        self.kill()
        append_only_directory = self.directory / "appendonlydir"
        shutil.rmtree(append_only_directory, ignore_errors=True)
        if self.config.get("appendonly") == "yes":  # Redis then ignores dump.rdb
            append_only_directory.mkdir()
            (append_only_directory / "appendonly.aof.1.base.rdb").write_bytes(snapshot)
            manifest = "file appendonly.aof.1.base.rdb seq 1 type b\n"
            (append_only_directory / "appendonly.aof.manifest").write_text(manifest)
        (self.directory / "dump.rdb").write_bytes(snapshot)
        self.start()
        (self.directory / "dump.rdb").unlink()

    def replicate(self, primary: Redis) -> None:
        """Become a replica of `primary`, or resume replication, and wait until it has caught up."""
        self.execute_command("CONFIG", "SET", "masterauth", "", "masteruser", "")
        if "cluster-enabled" in self.config:
            primary_id = primary.execute_command("CLUSTER", "MYID")
            wait_until(
                lambda: f"{primary_id} master" in _list_cluster_roles(self),
                description="the primary's role",
            )
            self.execute_command("CLUSTER", "REPLICATE", primary_id)
        else:
            self.execute_command("REPLICAOF", HOST, primary.port)
        self.wait_for_replication(primary)

    def wait_for_replication(self, primary: Redis) -> None:
        """Wait until this replica has every write that `primary` has now."""

        def has_caught_up() -> bool:
            offset = int(primary.get_replication_info()["master_repl_offset"])
            info = self.get_replication_info()
            return info.get("master_link_status") == "up" and (
                int(info["master_repl_offset"]) >= offset
            )

        wait_until(has_caught_up, description="replication")

    def stop_replication(self) -> None:
        """Make this replica lag: it keeps its data and its role, and misses all later writes."""
        self.execute_command("CONFIG", "SET", "masterauth", "wrong", "masteruser", "unknown")
        self.execute_command("CLIENT", "KILL", "TYPE", "master")

    def promote(self) -> None:
        """Make this replica a primary at once, whatever its lag and its primary's state."""
        if "cluster-enabled" in self.config:
            self.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        else:
            self.execute_command("REPLICAOF", "NO", "ONE")

    def _prepare_command(self) -> list[str]:
        config = self.directory / "redis.conf"
        config.write_text("".join(f"{name} {value}\n" for name, value in self.config.items()))
        return [find_executable(self.program), str(config)]


class Valkey(Redis):
    program = "valkey-server"


class Sentinel(Redis):
    """One Sentinel that monitors `primary` and its replicas, and fails over after a second."""

    ready_line = "+monitor"
    service = "daypart"

    def __init__(self, primary: Redis) -> None:
        super().__init__()
        self.config = {
            "bind": HOST,
            "port": self.port,
            f"sentinel monitor {self.service}": f"{HOST} {primary.port} 1",
            f"sentinel down-after-milliseconds {self.service}": 1_000,
            f"sentinel failover-timeout {self.service}": 3_000,
        }
        self.url = f"redis+sentinel://{HOST}:{self.port}/{self.service}/0"

    def wait_for_replica(self, replica: Redis) -> None:
        """Wait until Sentinel knows `replica`, and so can promote it."""
        run_id = replica.execute_command("INFO", "server").split("run_id:")[1].split()[0]
        wait_until(
            lambda: run_id in self.execute_command("SENTINEL", "REPLICAS", self.service),
            description="Sentinel to discover the replica",
        )

    def _prepare_command(self) -> list[str]:
        return [*super()._prepare_command(), "--sentinel"]


def _list_cluster_roles(node: Redis) -> list[str]:
    """Return "ID master" or "ID slave" for each member of the cluster, as `node` sees them."""
    rows = map(str.split, node.execute_command("CLUSTER", "NODES").splitlines())
    return [f"{row[0]} {row[2].removeprefix('myself,').split(',')[0]}" for row in rows]


class RedisCluster:
    """Three primaries that share the slots. Inject faults through its `nodes` and `add_replica`."""

    def __init__(self, config: dict[str, object] | None = None) -> None:
        self._config = {"cluster-enabled": "yes", **(config or {})}
        self.nodes = [self._create_node() for _ in range(3)]
        self.url = self.nodes[0].url
        self.environment = self.nodes[0].environment

    def __enter__(self):
        with ExitStack() as stack:
            addresses = [f"{HOST}:{stack.enter_context(node).port}" for node in self.nodes]
            run_program("redis-cli", "--cluster", "create", *addresses, "--cluster-yes")
            for node in self.nodes:
                node.wait_for_log_line("Cluster state changed: ok")
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def add_replica(self, primary: Redis) -> Redis:
        """Start a replica of `primary`, which stops with the cluster. All `nodes` must be up."""
        replica = self._exit_stack.enter_context(self._create_node())
        for node in self.nodes:
            replica.execute_command("CLUSTER", "MEET", HOST, node.port, node.config["cluster-port"])
        replica.replicate(primary)
        role = f"{replica.execute_command('CLUSTER', 'MYID')} slave"
        wait_until(
            lambda: all(role in _list_cluster_roles(node) for node in self.nodes),
            description="the cluster to learn of the replica",
        )
        return replica

    def _create_node(self) -> Redis:
        return Redis({"cluster-port": find_free_port(), **self._config})
