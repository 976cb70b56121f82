"""The platform's start, a job's start and speed, its lists, and its memory during an upload.

It starts Ray, so run it as `python -m tests.loopback python -m tools.bench platform`, with the model already cached.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from .harness import machine, print_table

PARTS = ("start", "speed", "lists", "upload")


def add_options(parser):
    parser.add_argument("--train", type=Path, default=Path("examples/tickets/train.csv"))
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)


def _spread(values, unit, digits=1):
    low, middle, high = (f"{value:.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    return f"{middle} {unit} ({low} to {high})"


def _submit(client, options, steps):
    request = {"task": "text-classification", "base": options.model, "options": {"max_steps": steps}}
    return client.submit("finetune", dataset=client.list("datasets", search=options.train.name)[0], **request)


def start(server, client, options):
    from tests.platform.servers import until

    ready, running, stepped = [], [], []
    for _ in range(options.rounds):
        server.stop()
        began = time.perf_counter()
        server.start()
        client.request("GET", "/health")
        ready.append(time.perf_counter() - began)
        began, job = time.perf_counter(), _submit(client, options, 10)
        for field, times in (("started_at", running), ("step", stepped)):
            until(lambda: client.get("jobs", job)[field])  # noqa: B023
            times.append(time.perf_counter() - began)
        client.wait("jobs", job)
    yield "from the command to the first answer", _spread(ready, "s")
    yield "from submitting a job until it runs", _spread(running, "s")
    yield "from submitting a job until its first step shows", _spread(stepped, "s")


def speed(server, client, options):
    """In turns, while a client follows the job's log. The command has the machine alone."""
    ours, alone = [], []
    for _ in range(options.rounds):
        ours.append(client.wait("jobs", _submit(client, options, options.steps), log=True)["result"]["train"])
        server.stop()
        with tempfile.TemporaryDirectory() as folder:
            words = ["text-classification", "--model", options.model, "--train", options.train, "--output", folder]
            command = [sys.executable, "-m", "wherry", "finetune", *words, "--max-steps", str(options.steps)]
            alone.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["train"])
        server.start()
    assert {run["loss"] for run in ours} == {run["loss"] for run in alone}
    ours, alone = ([run["rows_per_s"] for run in runs] for runs in (ours, alone))
    yield "training as a job", _spread(ours, "rows/s", 0)
    yield "training by `wherry finetune`", _spread(alone, "rows/s", 0)
    yield "the ratio of those medians", f"{statistics.median(ours) / statistics.median(alone):.1%}"


def lists(server, client, options):
    """The jobs are copies of a real one, and all belong to the user who asks."""
    import sqlalchemy as sql

    from wherry_platform.database import Database
    from wherry_platform.tables import Job, new_id, now

    client.wait("jobs", _submit(client, options, 1))
    with closing(Database(options.database)) as database, database.writing() as session:
        row = session.execute(sql.select(Job.__table__)).mappings().first()
        session.execute(sql.insert(Job), [{**row, "id": new_id(), "created_at": now()} for _ in range(10_000)])
    for path in ("/jobs", "/jobs?limit=200", "/jobs?offset=9950", "/jobs?search=train", "/jobs?status=failed", "/me"):
        times = []
        for _ in range(100):
            began = time.perf_counter()
            client.http.get(path).raise_for_status()
            times.append(time.perf_counter() - began)
        yield f"`GET {path}` with 10,000 jobs, p95", f"{sorted(times)[94] * 1000:.0f} ms"


def upload(server, client, options):
    def megabytes(field):
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    before, began, line = megabytes("VmRSS"), time.perf_counter(), b"a line of plain text, " * 45 + b"and its end\n"
    blocks = (line * 1000 for _ in range(-(-(2 << 30) // (len(line) * 1000))))
    dataset = client.request("POST", "/datasets", params={"filename": "large.txt"}, content=blocks)
    seconds = time.perf_counter() - began
    rise = megabytes("VmHWM") - before
    yield f"an upload of {dataset['bytes'] / 1e9:.2f} GB", f"{seconds:.1f} s; the server's peak is {rise:.0f} MB higher"


def run(options):
    from tests.platform.servers import Postgres, Server

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as tables:
        postgres = options.postgresql and Postgres(Path(tables))
        options.database = postgres.new_database() if postgres else f"sqlite:///{tables}/platform.db"
        server = Server(Path(folder), "--model", options.model, "--database", options.database)
        try:
            (client := server.admin()).upload(options.train)
            rows = [row for part in options.only for row in globals()[part](server, client, options)]
        finally:
            server.stop()
            if postgres:
                postgres.stop()
    print_table([machine(), "PostgreSQL" if postgres else "SQLite"], rows)
