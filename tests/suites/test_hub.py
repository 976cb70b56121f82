"""The hub's client against a stand-in for the hub, and what the tokenizers library does with odd files."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import transformers

import wherry_suites
from tests.oracle import run_python
from wherry_suites import UserError
from wherry_suites.zoo import Pretrained

FIXTURES = Path(__file__).parents[1] / "fixtures"
OLD, NEW = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    """Each file of each commit holds that commit's name."""

    def do_HEAD(self):
        revision, name = self.path.split("/")[-2:]
        commit = self.server.commits[-1] if revision == "main" else revision
        content = json.dumps({"commit": commit}).encode()
        self.send_response(200 if commit in self.server.commits else 404)
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content + name.encode()).hexdigest()}
        headers |= {"Content-Length": len(content)}
        for key, value in (headers if commit in self.server.commits else {"X-Error-Code": "RevisionNotFound"}).items():
            self.send_header(key, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits = [OLD]
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    def fetch(name, **settings):
        program = f"""
            from wherry_suites import UserError, zoo
            try:
                print(zoo.Pretrained("some/model").json({name!r})["commit"])
            except UserError as error:
                print(error)
        """
        endpoint = f"http://127.0.0.1:{server.server_port}"
        settings |= {"HF_HOME": os.fspath(tmp_path), "HF_HUB_CACHE": os.fspath(tmp_path), "HF_TOKEN": ""}
        return run_python(program, HF_ENDPOINT=endpoint, HF_HUB_OFFLINE="0", no_proxy="127.0.0.1", **settings)

    return fetch


def test_all_files_of_a_model_are_of_one_commit(server, fetch):
    assert fetch("config.json") == OLD
    server.commits = [OLD, NEW]
    assert fetch("tokenizer.json") == OLD
    server.commits = [NEW]
    assert "run `hf download some/model`" in fetch("modules.json")


@pytest.mark.parametrize("setting", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_a_timeout_of_years_is_waited_for(fetch, setting):
    assert fetch("config.json", **{setting: "1500000000"}) == OLD


def test_a_tokenizer_that_makes_the_library_panic_is_refused(tmp_path):
    path = shutil.copytree(FIXTURES / "language-int8-1", tmp_path / "model") / "tokenizer.json"
    normalizer = {"type": "Precompiled", "precompiled_charsmap": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"normalizer": normalizer}))
    with pytest.raises(UserError, match="cannot be read"):
        Pretrained(path.parent).tokenizer  # noqa: B018


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_long_text_is_cut_on_the_side_that_its_tokenizer_names(side, tmp_path):
    folder = shutil.copytree(FIXTURES / "int8-1", tmp_path / "model")
    (folder / "tokenizer_config.json").write_text(json.dumps({"truncation_side": side}))
    text = "the old cat was there"
    [encoding] = wherry_suites.load(folder).task.encoder([text], 4)
    assert (
        encoding.ids
        == transformers.AutoTokenizer.from_pretrained(folder)(text, truncation=True, max_length=4).input_ids
    )
