"""The real command, over loopback."""

import base64
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest

import wherry_suites
from tests.suites.models import ROWS, WHERRY, make_decoder, run

TEXTS = [row["text"] for row in ROWS]


@contextmanager
def serving(model, *options):
    command = [*WHERRY, "serve", str(model), "--port", "0", "--device", "cpu", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://[^,]+", process.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
                client.process = process
                yield client
        finally:
            process.terminate()
            assert "Traceback" not in process.communicate(timeout=60)[1]


def openai_client(client, key="none"):
    return openai.OpenAI(base_url=f"{client.base_url}/v1", api_key=key, http_client=client, max_retries=0)


def metric(client, name):
    return float(re.search(rf"^{re.escape(name)} (.*)", client.get("/metrics").text, re.MULTILINE)[1])


def ask(client, *inputs, **options):
    return client.post("/predict", json={"inputs": inputs}, **options)


@pytest.fixture(scope="module")
def server(classifier):
    with serving(classifier, "--max-rows", 200, "--max-bytes", 200_000) as client:
        yield client


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return make_decoder(tmp_path_factory.mktemp("llama"), max_position_embeddings=4096)


def test_batched_answers_equal_unbatched_ones_and_a_bad_request_fails_alone(server, classifier):
    alone = wherry_suites.load(classifier, device="cpu")
    requests = [[{"text": text}] if number % 7 else [{"text": ["a list"]}] for number, text in enumerate(TEXTS)]
    requests[::10] = [[{"text": text} for text in TEXTS * 2]] * len(requests[::10])  # these keep the model busy
    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(lambda rows: ask(server, *rows), requests))
    for rows, answer in zip(requests, answers, strict=True):
        if rows[0]["text"] == ["a list"]:
            assert answer.status_code == 400
            assert "row 1, column 'text'" in answer.json()["error"]["message"]
        else:
            assert answer.json()["outputs"] == [pytest.approx(own, abs=1e-5) for own in alone.predict(rows)]
    assert metric(server, "wherry_batch_rows_count") < len(requests)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"inputs": "train.csv"}, 400, "inputs: Input should be a valid list"),
        ({"inputs": ["a", {"text": "b"}]}, 400, "all be texts"),
        ({"inputs": ["a"], "top_k": 2}, 400, "top_k"),
        ({"inputs": ["a"] * 201}, 400, "at most 200 inputs"),
        ({"inputs": ["a" * 200_000]}, 413, "at most 200,000 bytes"),
    ],
)
def test_a_refusal_names_its_cause(server, body, status, message):
    answer = server.post("/predict", json=body)
    assert answer.status_code == status
    assert message in answer.json()["error"]["message"]
    assert ask(server).json() == {"outputs": []}


def test_without_a_key_it_answers_only_on_and_to_loopback(server, classifier):
    assert ask(server, "a", headers={"Host": "pages.example"}).status_code == 403
    assert "needs a key" in run([*WHERRY, "serve", classifier, "--host", "0.0.0.0"], 1).stderr
    assert "cannot listen" in run([*WHERRY, "serve", classifier, "--port", server.base_url.port], 1).stderr


def test_embeddings_need_the_key_and_suit_the_openai_client(embedder):
    expected = [own["embedding"] for own in wherry_suites.load(embedder, device="cpu").predict(TEXTS[:3])]
    with serving(embedder, "--key", "sesame") as client:
        assert [client.get(path).status_code for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
        with pytest.raises(openai.AuthenticationError):
            openai_client(client, "other").embeddings.create(model="any", input="a")
        own = openai_client(client, "sesame")
        [listed] = own.models.list()
        for options in ({}, {"encoding_format": "float"}):
            answer = own.embeddings.create(model=listed.id, input=TEXTS[:3], **options)
            assert [item.embedding for item in answer.data] == [pytest.approx(vector, abs=1e-6) for vector in expected]
            assert answer.usage.prompt_tokens > 3 * 3


def test_images_come_as_bytes_and_never_as_paths(seer, pictures):
    path = pictures / "green" / "0.jpg"
    [expected] = wherry_suites.load(seer, device="cpu").predict([str(path)])
    encoded = base64.b64encode(path.read_bytes()).decode()
    with serving(seer) as client:
        outputs = ask(client, encoded, f"data:image/jpeg;base64,{encoded}").json()["outputs"]
        assert outputs == [pytest.approx({"label": "green", "score": expected["score"]}, abs=1e-5)] * 2
        for bad in (str(path), {"image": str(path)}, encoded[:8]):
            answer = ask(client, bad)
            assert answer.status_code == 400
            assert "input 1" in answer.text
            assert "/tmp" not in answer.text


def test_chats_and_completions_suit_the_openai_client(llama):
    local, messages = wherry_suites.load(llama, device="cpu"), [{"role": "user", "content": "my card"}]
    expected, options = local.generate(messages, max_new_tokens=9), {"model": "any", "max_tokens": 9, "temperature": 0}
    with serving(llama) as client:
        own = openai_client(client)
        whole = own.chat.completions.create(messages=messages, **options)
        assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
        assert whole.usage.completion_tokens == 9
        *chunks, last = own.chat.completions.create(
            messages=messages, stream=True, stream_options={"include_usage": True}, **options
        )
        assert len(chunks) > 1
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected
        assert last.usage == whole.usage
        [stopped] = own.chat.completions.create(messages=messages, stop=expected[2:4], **options).choices
        assert (stopped.message.content, stopped.finish_reason) == (expected.partition(expected[2:4])[0], "stop")

        texts = [choice.text for choice in own.completions.create(prompt=TEXTS[:2], **options).choices]
        assert texts == local.generate(TEXTS[:2], chat=False, max_new_tokens=9)
        sampled = own.completions.create(prompt="my", **options | {"temperature": 1, "seed": 3}).choices[0].text
        assert sampled == local.generate("my", chat=False, max_new_tokens=9, temperature=1, seed=3)
        for change, named in (({"n": 2}, "n"), ({"logprobs": 1}, "logprobs"), ({"max_tokens": 5000}, "1,024")):
            with pytest.raises(openai.BadRequestError, match=named):
                own.completions.create(prompt="my", stream=True, **options | change)


def test_a_full_queue_sheds_requests_and_a_signal_lets_those_taken_finish(llama):
    long, answers = {"prompt": "my", "max_tokens": 4000, "temperature": 0}, []
    with serving(llama, "--max-queue", 1, "--max-new-tokens", 4000) as client:
        slow = threading.Thread(target=lambda: answers.append(client.post("/v1/completions", json=long)))
        slow.start()
        while not metric(client, "wherry_queue"):
            time.sleep(0.005)
        shed = client.post("/v1/completions", json=long)
        assert (shed.status_code, shed.headers["retry-after"]) == (429, "1")
        client.process.send_signal(signal.SIGINT)
        slow.join()
        assert answers[0].json()["usage"]["completion_tokens"] == 4000
        assert client.process.wait(60) == 0
