"""Real servers, and the other programs that they can stand on. The benchmark uses these too."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs

import psutil

from tests import loopback
from wherry_platform import Client

PASSWORD = "correct horse battery"


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def accept(url, link, name):
    """A client for whoever opens a one-time link."""
    [token] = parse_qs(link.partition("?")[2])["token"]
    client = Client(url)
    client.request("POST", "/setup", json={"token": token, "name": name, "password": PASSWORD})
    client.log_in(name, PASSWORD)
    return client


def invite(admin, name, **rights):
    return accept(admin.url, admin.create("users", name=name, **rights)["link"], name)


class Server:
    def __init__(self, folder, *options, **environment):
        loopback.require_inside()
        self.home, self.log, self.port = folder / "home", folder / "server.log", 0
        self._options, self._environment = options, os.environ | loopback.settings(folder) | environment
        self.start()

    def start(self):
        """After a stop, at the same address."""
        words = [sys.executable, "-m", "wherry", "platform", "serve", "--home", self.home, "--port", self.port]
        with self.log.open("w") as log:
            self._child = subprocess.Popen(map(str, [*words, *self._options]), env=self._environment, stderr=log)
        self.process = psutil.Process(self._child.pid)

        def address():
            assert self._child.poll() is None, self.log.read_text()
            return re.search(r"serving +(\S+:(\d+))\n", self.log.read_text())

        self.url, self.port = until(address).groups()
        self.setup_link = next(iter(re.findall(r"\S+/#/setup\S+", self.log.read_text())), None)

    def admin(self):
        return accept(self.url, self.setup_link, "admin")

    def stop(self, how=signal.SIGTERM):
        """Nothing that it started may outlive it."""
        if self._child.poll() is None:
            descendants = self.process.children(recursive=True)
            self._child.send_signal(how)
            self._child.wait(180)
            until(lambda: all(map(has_ended, descendants)))


class Postgres:
    """A server of its own in a folder, which listens only on a socket there."""

    def __init__(self, folder):
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
        self._as_user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]  # it refuses to run as root
        self._programs, self._folder, self._count = programs, folder, 0
        self._run("initdb", "-D", folder, "-U", "wherry", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        options = f"-c listen_addresses='' -c unix_socket_directories={folder}"
        self._run("pg_ctl", "start", "-D", folder, "-o", options, "-l", folder / "log", "-t", 180)

    def _run(self, program, *words):
        subprocess.run(map(str, [*self._as_user, self._programs / program, *words]), check=True, stdout=subprocess.PIPE)

    def new_database(self):
        self._count += 1
        self._run("createdb", "-h", self._folder, "-U", "wherry", f"test{self._count}")
        return f"postgresql://wherry@/test{self._count}?host={self._folder}"

    def stop(self):
        self._run("pg_ctl", "stop", "-D", self._folder, "-m", "immediate", "-t", 180)
