"""Real servers, and the other programs that they can stand on. The benchmark uses these too."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs

import psutil
import pytest

from tests import loopback
from wherry_platform import Client, PlatformError

PASSWORD = "correct horse battery"


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def commands_below(ancestor):
    found = {}
    for process in ancestor.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found[process] = " ".join(process.cmdline())
    return found


def accept(url, link, name):
    """A client for whoever opens a one-time link."""
    [token] = parse_qs(link.partition("?")[2])["token"]
    client = Client(url)
    client.request("POST", "/setup", json={"token": token, "name": name, "password": PASSWORD})
    client.log_in(name, PASSWORD)
    return client


def invite(admin, name, **rights):
    return accept(admin.url, admin.create("users", name=name, **rights)["link"], name)


def refused(status, words):
    return pytest.raises(PlatformError, match=words, check=lambda error: error.status == status)


def hold_after_checkpoint(client, job, ancestor):
    """Suspends the job's rank as soon as it has saved a new checkpoint, and returns it once that is stored."""

    def ranks():
        return [process for process, words in commands_below(ancestor).items() if "platform.worker.program" in words]

    def newest():
        return max((path.stem for path in Path(rank.cwd()).glob("output/checkpoints/step-*")), default="")

    [rank] = until(ranks)
    before = newest()
    until(lambda: newest() > before)
    rank.suspend()
    until(lambda: client.get("jobs", job)["checkpoint"] == newest())
    return rank, int(newest().removeprefix("step-"))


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
        """No job or replica may outlive it. Ray's own helpers linger for a minute after a kill, and are ended here."""
        if self._child.poll() is None:
            descendants = commands_below(self.process)
            self._child.send_signal(how)
            self._child.wait(180)
            ours = [process for process, words in descendants.items() if re.search("wherry_|Runner|Replica", words)]
            until(lambda: all(map(has_ended, ours)))
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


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
