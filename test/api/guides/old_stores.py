"""The stores that a team might move from: a table of its own, and Redis."""

import subprocess
import tempfile
import time
from pathlib import Path

import redis


class OldTable:
    def __init__(self, conn):
        self.conn = conn

    def take(self, scope, key):
        return self.conn.execute(
            "INSERT INTO old_keys VALUES (%s, %s) ON CONFLICT DO NOTHING", [scope, key]
        ).rowcount

    def read(self, scope, key):
        query = (
            "SELECT status, body FROM old_keys WHERE scope = %s AND key = %s AND status IS NOT NULL"
        )
        return self.conn.execute(query, [scope, key]).fetchone()

    def store(self, scope, key, answer):
        query = "UPDATE old_keys SET status = %s, body = %s WHERE scope = %s AND key = %s"
        self.conn.execute(query, [*answer, scope, key])

    def drop(self, scope, key):
        self.conn.execute("DELETE FROM old_keys WHERE scope = %s AND key = %s", [scope, key])


class OldRedis:
    def __init__(self, client):
        self.client = client

    def take(self, scope, key):
        return self.client.set(f"idem:{scope}:{key}", "running", nx=True, ex=86400)

    def read(self, scope, key):
        value = self.client.get(f"idem:{scope}:{key}")
        if value in (None, b"running"):
            return None
        status, body = value.split(b" ", 1)
        return int(status), body

    def store(self, scope, key, answer):
        self.client.set(f"idem:{scope}:{key}", b"%d %s" % answer, ex=86400)

    def drop(self, scope, key):
        self.client.delete(f"idem:{scope}:{key}")


def start_redis(add_cleanup):
    """Starts a Redis on a private socket, and returns a client."""
    directory = tempfile.TemporaryDirectory()
    add_cleanup(directory.cleanup)
    socket = f"{directory.name}/redis.sock"
    log = Path(directory.name, "log")
    log.touch()
    server = subprocess.Popen(
        ["redis-server", "--port", "0", "--unixsocket", socket, "--save", "", "--logfile", log],
        cwd=directory.name,
    )
    add_cleanup(server.wait)
    add_cleanup(server.terminate)

    while "ready to accept" not in log.read_text().lower():
        if server.poll() is not None:
            raise RuntimeError("Redis did not start")
        time.sleep(0.01)
    client = redis.Redis(unix_socket_path=socket)
    add_cleanup(client.connection_pool.disconnect)
    return client
