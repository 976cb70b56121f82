"""The REST API from Python. Results are the API's JSON, and an item may be given by its id or as that JSON."""

from __future__ import annotations

import os
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any, Self

import httpx

from wherry.errors import UserError
from wherry.files import replacing

Item = str | dict[str, Any]

_UNDER_WAY = ("checking", "queued", "running", "starting", "updating")
_SECONDS_AWAY = 120  # for which `wait` bears with a server that is restarting


class PlatformError(UserError):
    def __init__(self, message: str, status: int | None = None) -> None:
        """There is a `status` if the server refused a request."""
        super().__init__(message)
        self.status = status


def _id(item: Item) -> str:
    return item if isinstance(item, str) else item["id"]


def _fields(fields: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    return {name: value["id"] if isinstance(value, dict) and "id" in value else value for name, value in given.items()}


class Client:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        """They default to WHERRY_URL and WHERRY_TOKEN."""
        self.url = (url or os.environ.get("WHERRY_URL") or "http://127.0.0.1:8000").rstrip("/")
        token = token or os.environ.get("WHERRY_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=httpx.Timeout(600, connect=10))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.http.close()

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self.http.send(self.http.build_request(method, path, **options), stream=True)
            if response.is_success:
                return response
            response.read()
        except httpx.TransportError as error:
            raise PlatformError(f"cannot reach the platform at {self.url}: {error}") from None
        is_ours = response.text.startswith('{"error":')
        message = response.json()["error"]["message"] if is_ours else f"{self.url} answers {response.status_code}"
        raise PlatformError(message, response.status_code)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Any route, with the options of httpx."""
        response = self._send(method, path, **options)
        return response.json() if response.read() else None

    def log_in(self, name: str, password: str, purpose: str = "client") -> str:
        """Makes an API token, uses it from now on, and returns it."""
        self.http.headers.pop("Authorization", None)
        csrf = {"X-CSRF-Token": self.request("POST", "/login", json={"name": name, "password": password})["csrf_token"]}
        token = self.request("POST", "/tokens", json={"name": purpose}, headers=csrf)["token"]
        self.request("POST", "/logout", headers=csrf)
        self.http.headers["Authorization"] = f"Bearer {token}"
        return token

    # `kind` is datasets, jobs, sweeps, models, versions, deployments, tokens or users.

    def list(self, kind: str, **filters: Any) -> Any:
        return self.request("GET", f"/{kind}", params=_fields(filters))["items"]

    def get(self, kind: str, item: Item) -> Any:
        return self.request("GET", f"/{kind}/{_id(item)}")

    def create(self, kind: str, /, **fields: Any) -> Any:
        return self.request("POST", f"/{kind}", json=_fields(fields))

    def change(self, kind: str, item: Item, **fields: Any) -> Any:
        return self.request("PATCH", f"/{kind}/{_id(item)}", json=_fields(fields))

    def delete(self, kind: str, item: Item) -> None:
        self.request("DELETE", f"/{kind}/{_id(item)}")

    def share(self, kind: str, item: Item, user: str, shared: bool = True) -> None:
        self.request("PUT" if shared else "DELETE", f"/{kind}/{_id(item)}/shares/{user}")

    def wait(self, kind: str, item: Item, *, log: bool = False) -> Any:
        """Until it is no longer under way; raises if it has failed. With `log`, a job's goes to stderr."""
        after, began = 0, (answered := time.monotonic())
        while True:
            try:
                found = self.get(kind, item)
                if log:
                    piece = self.request("GET", f"/jobs/{found['id']}/log", params={"after": after})
                    print(piece["text"], end="", file=sys.stderr, flush=True)
                    after = piece["next"]
            except PlatformError as error:
                if (error.status or 500) < 500 or time.monotonic() - answered > _SECONDS_AWAY:
                    raise
            else:
                answered = time.monotonic()
                if found["status"] == "failed":
                    raise PlatformError(f"{found['name']} has failed: {found['error']}")
                if found["status"] not in _UNDER_WAY:
                    return found
            time.sleep(min(0.1 + (time.monotonic() - began) / 8, 2))  # each request takes a little from the job

    def upload(self, path: str | os.PathLike[str], name: str | None = None) -> Any:
        """A file, or a folder of images. Returns the dataset once it has been checked."""
        path = Path(path).expanduser()
        with tempfile.TemporaryDirectory() as folder:
            if path.is_dir():
                source, path = path, Path(folder, f"{path.resolve().name}.zip")
                with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
                    for file in sorted(source.rglob("*")):
                        archive.write(file, file.relative_to(source))
            with path.open("rb") as content:
                names = _fields({"filename": path.name, "name": name})
                dataset = self.request("POST", "/datasets", params=names, content=content)
        return self.wait("datasets", dataset)

    def submit(self, kind: str, **fields: Any) -> Any:
        """A job of any kind."""
        return self.create("jobs", kind=kind, **fields)

    def cancel(self, job: Item) -> Any:
        return self.request("POST", f"/jobs/{_id(job)}/cancel")

    def resume(self, job: Item) -> Any:
        return self.request("POST", f"/jobs/{_id(job)}/resume")

    def clone(self, job: Item, **changes: Any) -> Any:
        return self.request("POST", f"/jobs/{_id(job)}/clone", json=changes)

    def log(self, job: Item) -> str:
        return self.request("GET", f"/jobs/{_id(job)}/log")["text"]

    def curves(self, job: Item) -> Any:
        return self.request("GET", f"/jobs/{_id(job)}/curves")

    def predict(self, kind: str, item: Item, inputs: Any) -> Any:
        """With one of the versions or deployments."""
        return self.request("POST", f"/{kind}/{_id(item)}/predict", json={"inputs": inputs})["outputs"]

    def download(self, kind: str, item: Item, to: str | os.PathLike[str], file: str | None = None) -> None:
        """One of the datasets, one of the versions as a zip file, or a `file` of one of the jobs."""
        with replacing(to) as temporary, temporary.open("wb") as target:
            response = self._send("GET", f"/{kind}/{_id(item)}/" + (f"files/{file}" if file else "download"))
            target.writelines(response.iter_bytes())
