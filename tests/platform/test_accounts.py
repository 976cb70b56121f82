"""Logging in, tokens, and the limits on requests."""

import socket

import pytest
import sqlalchemy as sql

from tests.browser import MARKUP
from tests.platform.servers import PASSWORD, accept, invite, refused, until
from wherry_platform import tables


def log_in(client, name="admin", password=PASSWORD):
    return client.request("POST", "/login", json={"name": name, "password": password})


def test_only_the_link_makes_an_administrator_and_only_once(connect, link):
    visitor = connect()
    assert visitor.request("GET", "/health")["needs_setup"]
    with refused(401, "this link has been used"):
        visitor.request("POST", "/setup", json={"token": "guess", "name": "eve", "password": PASSWORD})
    with refused(422, "password: String should have at least 10"):
        visitor.request("POST", "/setup", json={"token": link.partition("=")[2], "name": "eve", "password": "short"})
    assert accept(visitor.url, link, "Zoë").request("GET", "/me")["is_admin"]
    with refused(401, "this link has been used"):
        accept(visitor.url, link, "eve")
    assert not visitor.request("GET", "/health")["needs_setup"]
    assert log_in(visitor, " ZOË")["name"] == "zoë"


def test_no_secret_is_stored_as_it_is(platform, connect, admin):
    log_in(browser := connect())
    link = admin.create("users", name="ada")["link"]
    with platform.reading() as session:
        stored = str([session.execute(sql.select(table)).all() for table in tables.Table.metadata.sorted_tables])
    secrets = PASSWORD, browser.http.cookies["wherry_session"], admin.http.headers["Authorization"][7:], link[15:50]
    assert "$argon2id$" in stored and not any(secret in stored for secret in secrets)


def test_a_cookie_changes_nothing_without_its_csrf_token(connect, admin):
    browser, body = connect(), {"name": "admin", "password": PASSWORD}
    response = browser.http.post("/login", json=body)
    assert {"HttpOnly", "SameSite=strict"} <= set(response.headers["set-cookie"].split("; "))
    csrf = {"X-CSRF-Token": browser.request("GET", "/me")["csrf_token"]}
    for headers in ({}, {"X-CSRF-Token": log_in(connect())["csrf_token"]}, csrf | {"Sec-Fetch-Site": "same-site"}):
        assert browser.http.post("/tokens", json={"name": "x"}, headers=headers).status_code == 403
    assert connect().http.post("/login", json=body, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    cookie = browser.http.cookies["wherry_session"]
    assert connect(cookie).http.get("/me").status_code == 401  # a session is no API token
    browser.request("POST", "/logout", headers=csrf)
    assert connect().http.get("/me", headers={"Cookie": f"wherry_session={cookie}"}).status_code == 401


def test_guessing_is_cut_off_for_one_name(connect, admin):
    invite(admin, "ada")
    guesser = connect()
    for _ in range(10):
        with refused(401, "the name or the password is wrong"):
            log_in(guesser, password="guess")
    with refused(429, "too many attempts"):
        log_in(guesser)
    assert log_in(guesser, "ada")["name"] == "ada"


def test_credentials_end_when_they_are_revoked_expire_or_are_reset(platform, connect, admin):
    ada = invite(admin, "ada")
    revoked, brief = ada.create("tokens", name="a"), ada.create("tokens", name="b", days=1)
    assert connect(brief["token"]).request("GET", "/me")["name"] == "ada"
    ada.delete("tokens", revoked)
    with platform.writing() as session:
        session.get(tables.Credential, brief["id"]).expires_at = tables.now()
    assert [connect(each["token"]).http.get("/me").status_code for each in (revoked, brief)] == [401, 401]

    me = log_in(browser := connect(), "ada")
    ada.request("POST", "/me/password", json={"old": PASSWORD, "new": "another long one"})
    assert browser.http.get("/me").status_code == 401
    admin.change("users", me, disabled=True)
    assert ada.http.get("/me").status_code == 401
    with refused(401, "wrong"):
        log_in(browser, "ada", "another long one")
    admin.change("users", me, disabled=False)
    link = admin.request("POST", f"/users/{me['id']}/reset")["link"]
    assert ada.http.get("/me").status_code == 401
    assert accept(ada.url, link, "ada").request("GET", "/me")["name"] == "ada"
    with refused(409, "lock you out"):
        admin.request("POST", f"/users/{admin.request('GET', '/me')['id']}/reset")
    with refused(409, "one always remains"):
        admin.change("users", admin.request("GET", "/me"), is_admin=False)


def upload(client, content, filename="a.csv", **names):
    return client.request("POST", "/datasets", params={"filename": filename, **names}, content=content)


def test_an_upload_past_a_limit_leaves_nothing(platform, admin):
    with refused(413, "at most 5,242,880 bytes"):
        upload(admin, bytes(6 << 20))
    with refused(413, "at most 5,242,880 bytes"):
        upload(admin, (bytes(1 << 20) for _ in range(6)))  # with no stated length
    with refused(422, "the file is empty"):
        upload(admin, b"")
    with refused(413, "a request may have at most"):
        admin.create("tokens", name="x" * (5 << 20))
    admin.change("users", admin.request("GET", "/me"), quota={"storage_bytes": 10})
    with refused(413, "room for 10 more bytes"):
        upload(admin, bytes(11))
    assert not admin.list("datasets") and not platform.storage.sizes("datasets")


def test_a_broken_upload_leaves_nothing(platform, admin):
    def usage():
        return admin.request("GET", "/me")["usage"]["storage_bytes"]

    with socket.create_connection(("127.0.0.1", admin.http.base_url.port)) as connection:
        head = f"Host: x\r\nAuthorization: {admin.http.headers['Authorization']}\r\nContent-Length: 999"
        connection.sendall(f"POST /api/v1/datasets?filename=a.csv HTTP/1.1\r\n{head}\r\n\r\ntext".encode())
        until(lambda: usage() == 999)
        assert not admin.list("datasets")
    until(lambda: usage() == 0)
    assert not platform.storage.sizes("datasets")


def test_names_stay_text(admin):
    dataset = upload(admin, b"<script>", 'é"; x=%.html', name=MARKUP + "%_")
    upload(admin, b"x", name="other")
    assert [found["name"] for found in admin.list("datasets", search="%_")] == [MARKUP + "%_"]
    assert admin.list("datasets", search="\0' OR 1=1 --") == []
    response = admin.http.get(f"/datasets/{dataset['id']}/download")
    assert (response.content, response.headers["content-type"]) == (b"<script>", "application/octet-stream")
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%22%3B%20x%3D%25.html"
    for filename in ("../a.csv", "..", "a\n.csv", "é" * 200):
        with refused(422, "filename"):
            upload(admin, b"x", filename)
    assert admin.http.post("/tokens", content=b'{"name": "\\ud800"}', headers=JSON).status_code == 422


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_no_field_of_a_job_takes_a_path(admin, tiny):
    job = {"task": "text-classification", "dataset": upload(admin, b"x")["id"]}
    for field in ("train", "eval", "output", "model", "config"):
        with refused(422, f"{field}: Extra inputs"):
            admin.submit("finetune", **job, options={field: "/etc/passwd"})
    for base in (str(tiny), "../home", "someone/private-model"):
        with refused(422, "is not in the catalogue"):
            admin.submit("finetune", **job, base=base)
        with refused(422, "is not in the catalogue"):
            admin.create("sweeps", job=job | {"eval_dataset": job["dataset"]}, space={"base": [base]})
    with refused(422, "there is no option 'train'"):
        admin.create("sweeps", job=job, space={"train": ["/etc/passwd"]})
    with refused(422, "dataset: String should match"):
        admin.submit("finetune", **job | {"dataset": "file:///etc/passwd"})
    assert admin.list("jobs") == admin.list("sweeps") == []
