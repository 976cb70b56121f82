"""The web application in Chromium, against real servers. Whatever a user can name is named with markup."""

import csv
import json
import re
import shutil
import subprocess
import zipfile
from contextlib import contextmanager

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser import MARKUP, check_layout, opened
from tests.platform.servers import PASSWORD, invite
from tests.suites.models import LANGUAGE, PAIRS, QUESTIONS, ROWS, TAGGED, TASK, TOKENS, TRAIN, VECTORS
from wherry_platform import Client
from wherry_platform.client import PlatformError

pytestmark = pytest.mark.system

QUICK = {"epochs": 4, "lr": 3e-3, "eval_fraction": 0.2, "keep_best": True}


def press(scope, name):
    button, link = (scope.get_by_role(role, name=name, exact=True) for role in ("button", "link"))
    button.or_(link).click()


def control(scope, label):
    return scope.locator("label").filter(has=page_of(scope).get_by_text(label, exact=True)).locator("[name]")


def page_of(scope):
    return getattr(scope, "page", scope)


def fill(scope, values):
    for label, value in values.items():
        if control(scope, label).evaluate("control => control.matches('select')"):
            control(scope, label).select_option(label=value)
        else:
            control(scope, label).fill(str(value))


def answer(page, values, button):
    """Fills in the open dialog."""
    fill(page.get_by_role("dialog"), values)
    press(page.get_by_role("dialog"), button)


def take_secret(page):
    secret = page.locator("dialog pre").inner_text()
    press(page, "Done")
    return secret


def expect_heading(page, text):
    expect(page.locator("h1")).to_have_text(text)


def expect_status(page, status):
    expect(page.locator(".page-header .status")).to_have_text(status)


def visit(page, path, heading):
    page.goto(f"{page.url.partition('#')[0]}#{path}")
    expect_heading(page, heading)


def look(page, name):
    """The page holds no element that came from MARKUP, and fits a phone."""
    assert not page.locator("b, img[onerror]").count()
    check_layout(page, name)


def predict(page, values):
    for label, text in values.items():
        control(page, label).press_sequentially(text)
    with page.expect_response("**/predict") as call:
        press(page, "Predict")
    expect(page.get_by_text("As JSON")).to_be_visible()
    return call.value.json()["outputs"]


def shown_id(page):
    return page.url.rpartition("/")[2]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("<img src=other.png>", "request: "),
        ("<script>alert(1)</script>", "dialog: "),
        ("<script>x</script>", "exception: "),
    ],
)
def test_a_page_that_misbehaves_is_caught(tmp_path, content, fault):
    (path := tmp_path / "page.html").write_text(content)
    with pytest.raises(AssertionError, match=fault), opened(path) as page:
        page.title()


def test_from_the_first_login_to_a_prediction(start_server, tmp_path):
    server, data = start_server(), tmp_path / "tickets.csv"
    with data.open("w", newline="") as file:
        csv.writer(file).writerows(
            [("What they wrote", MARKUP), *((row["text"], row["category"] + MARKUP) for row in ROWS)]
        )

    with opened(server.url, refusals=[401]) as page:
        expect(page.get_by_text("Nobody has an account yet")).to_be_visible()
        page.goto(server.setup_link)
        fill(page, {"User name": "ada", "Password": PASSWORD, "Repeat it": "another password"})
        press(page, "Create the account")
        expect(page.get_by_role("alert")).to_have_text("The two passwords differ.")
        look(page, "setup")
        fill(page, {"Repeat it": PASSWORD})
        page.keyboard.press("Enter")
        expect_heading(page, "Home")
        look(page, "home-empty")
        for section in ("Jobs", "Sweeps", "Models", "Deployments", "Datasets"):
            press(page.get_by_role("navigation", name="Sections"), section)
            expect(page.get_by_text(f"No {section.lower()} yet")).to_be_visible()
            look(page, f"{section.lower()}-empty")

        page.get_by_label("Upload files").set_input_files(data)
        expect_status(page, "Ready")
        expect(page.get_by_role("columnheader")).to_have_text(["What they wrote", MARKUP])
        expect(page.get_by_role("cell").first).to_have_text(ROWS[0]["text"])
        look(page, "dataset")

        press(page, "Train a model")
        fill(page, {"Text column": "What they wrote", "Label column": MARKUP, "Base model": "tiny"})
        fill(page, {"Epochs": 20, "Learning rate": "3e-3", "Job name": MARKUP, "Model name": MARKUP})
        fill(page, {"Score every": 10})
        press(page, "Check the data")
        expect(page.get_by_text("Fit to train on: 100 rows")).to_be_visible()
        look(page, "new-job")
        press(page, "Start the job")
        expect_status(page, "Succeeded")
        expect(page.get_by_role("log")).to_contain_text("<img src=x onerror=alert(1)>")
        line = page.get_by_role("img", name="Training loss").locator("polyline")
        expect(line).to_have_attribute("points", re.compile(r"^(\S+ ){59}\S+$"))  # 20 epochs of 3 steps
        look(page, "job")

        press(page, "Open the model")
        expect_heading(page, f"{MARKUP} v1")
        [tried] = predict(page, {"Text": ROWS[0]["text"]})
        assert tried["label"] in {row["category"] + MARKUP for row in ROWS}
        expect(page.locator(".verdict strong")).to_have_text(tried["label"])
        look(page, "version")

        press(page, "Deploy")
        expect(page.get_by_role("dialog")).to_be_visible()
        look(page, "deploy")
        answer(page, {}, "Deploy")
        key = take_secret(page)
        expect_status(page, "Ready")
        assert predict(page, {"Text": ROWS[0]["text"]}) == [tried | {"score": pytest.approx(tried["score"], abs=1e-3)}]
        look(page, "deployment")

        command = page.locator(".snippet pre").inner_text().replace("Your text", ROWS[0]["text"])
        printed = subprocess.run(["sh", "-c", f"KEY={key}; {command}"], check=True, capture_output=True).stdout
        assert json.loads(printed)["outputs"][0]["label"] == tried["label"]
        press(page, "Home")
        expect(page.get_by_role("heading", name="Latest jobs")).to_be_visible()
        look(page, "home")
    server.stop()


@pytest.fixture(scope="module")
def server(start_server, llama, resnet):
    return start_server("--model", f"llama={llama}", "--model", f"resnet={resnet}")


@pytest.fixture(scope="module")
def admin(server):
    return server.admin()


@pytest.fixture(scope="module")
def tickets(admin):
    return admin.upload(TRAIN, name=MARKUP)


def train(client, dataset, task=TASK, base="tiny", options=QUICK, **fields):
    return client.wait(
        "jobs", client.submit("finetune", task=task, base=base, dataset=dataset, options=options, **fields)
    )


@pytest.fixture(scope="module")
def trained(admin, tickets):
    return train(admin, tickets, name="first", model_name="tickets")


def sign_in(page, name, password=PASSWORD):
    fill(page, {"User name": name, "Password": password})
    press(page, "Sign in")


@contextmanager
def signed_in(client, path, heading, name="admin", refusals=()):
    with opened(f"{client.url}/#{path}", refusals=[401, *refusals]) as page:
        sign_in(page, name)
        expect_heading(page, heading)
        yield page


def test_a_job_is_watched_cancelled_resumed_cloned_and_compared(admin, tickets, trained):
    long = admin.submit("finetune", name="long", task=TASK, base="tiny", dataset=tickets, options={"max_steps": 10**6})
    with signed_in(admin, f"/jobs/{long['id']}", "long") as page:
        progress = page.locator(".running strong")
        expect(progress).to_have_text(re.compile(r"Step [\d,]+ of 1,000,000"))
        page.get_by_role("button", name="Cancel").focus()
        expect(progress).not_to_have_text(progress.inner_text())
        expect(page.get_by_role("button", name="Cancel")).to_be_focused()
        look(page, "job-running")
        page.keyboard.press("Enter")
        expect_status(page, "Cancelled")
        press(page, "Resume")
        expect_status(page, "Running")
        press(page, "Cancel")
        expect_status(page, "Cancelled")
        assert admin.get("jobs", long)["attempts"] == 2
        look(page, "job-cancelled")

        visit(page, f"/jobs/{trained['id']}", "first")
        press(page, "Clone")
        fill(page, {"Learning rate": 0.001, "Job name": "second", "Model name": "cloned"})
        press(page, "Start the job")
        expect_status(page, "Succeeded")
        changes = {"name": "second", "model_name": "cloned", "options": QUICK | {"lr": 0.001}}
        assert admin.get("jobs", shown_id(page))["request"] == trained["request"] | changes

        visit(page, "/jobs", "Jobs")
        for name in ("first", "second"):
            page.get_by_label(f"Compare {name}", exact=True).check()
        look(page, "jobs")
        press(page, "Compare")
        expect(page.get_by_role("row", name="Learning rate").locator("td")).to_have_text(
            ["Learning rate", "0.003", "0.001"]
        )
        expect(page.get_by_role("row", name="Epochs")).to_have_count(0)
        expect(page.get_by_role("img", name="Training loss").locator("polyline")).to_have_count(2)
        look(page, "compare")


def test_every_other_kind_of_job_starts_from_a_version(admin, tickets, trained):
    version = trained["output_version"]
    with signed_in(admin, "/models", "Models") as page:

        def run(kind, values):
            visit(page, f"/versions/{version}", "tickets v1")
            page.locator("a.choice", has_text=kind).click()
            expect_heading(page, "New job")
            fill(page, values)
            look(page, f"new-{kind.lower()}")
            press(page, "Start the job")
            expect_status(page, re.compile("Succeeded|Failed"))
            job = admin.get("jobs", shown_id(page))
            assert (job["error"], job["inputs"]["version"]["id"]) == (None, version)
            look(page, f"job-{kind.lower()}")
            return job

        scores = run("Evaluate", {"Dataset": MARKUP})["metrics"]
        expect(page.locator(".tiles")).to_contain_text(f"{scores['accuracy']:.1%}")

        run("Report", {"Dataset": MARKUP})
        expect(page.frame_locator("iframe").locator("h1")).to_have_text("tickets v1")

        run("ONNX export", {})
        with page.expect_download() as download:
            press(page, "Download")
        assert download.value.suggested_filename == "model.onnx"

        request = run("Quantize", {"Dataset": MARKUP, "Bits": 8, "Model name": "smaller"})["request"]
        assert (request["bits"], request["dataset"]) == (8, tickets["id"])
        run("Distill", {"Dataset": MARKUP, "Student": "tiny", "Epochs": 1, "Model name": "smaller"})
        run("Fine-tune", {"Dataset": MARKUP, "Epochs": 1, "Model name": "smaller"})
        result = run("Prune", {"Dataset": MARKUP, "Layers": 1, "Epochs": 1, "Model name": "smaller"})["result"]
        sizes = [f"{result[side]['parameters']:,}" for side in ("before", "after")]
        expect(page.get_by_role("row", name="Parameters").locator("td")).to_have_text(["Parameters", *sizes])

        press(page, "Open the model")
        expect(page.locator(".lineage li > strong")).to_have_text(["tickets v1", "smaller v4"])
        look(page, "version-lineage")
        with page.expect_download() as download:
            press(page, "Download")
        assert any(name.endswith("model.safetensors") for name in zipfile.ZipFile(download.value.path()).namelist())
        press(page, "All versions")
        expect(page.get_by_role("row")).to_have_count(5)
        look(page, "model")
        visit(page, "/models", "Models")
        look(page, "models")


def test_a_sweep_shows_its_trials_and_the_best(admin, tickets):
    with signed_in(admin, f"/sweeps/new?dataset={tickets['id']}", "New sweep") as page:
        fill(page, {"Learning rate values": "1e-5, fast", "Epochs": 3, "Base model": "tiny", "Sweep name": MARKUP})
        press(page, "Start the sweep")
        expect(page.get_by_role("alert")).to_contain_text("“fast” is not a number")
        look(page, "new-sweep")
        fill(page, {"Learning rate values": "1e-5, 3e-3"})
        press(page, "Start the sweep")
        expect_status(page, "Finished")
        sweep = admin.get("sweeps", shown_id(page))
        assert sweep["space"] == {"lr": [1e-5, 3e-3]}
        best = page.get_by_role("row").filter(has=page.locator(".best")).get_by_role("link")
        expect(best).to_have_attribute("href", f"#/jobs/{sweep['best_job']}")
        expect(page.get_by_role("img", name="Accuracy, held out").locator("polyline")).to_have_count(2)
        look(page, "sweep")
        visit(page, "/sweeps", "Sweeps")
        look(page, "sweeps")


def test_a_deployment_changes_version_and_key_and_stops(admin, tickets, trained):
    other = train(admin, tickets, model_name="other")["output_version"]
    deployment = admin.create("deployments", name=MARKUP, version=trained["output_version"])

    def call(key):
        body, headers = {"inputs": ["my card"]}, {"Authorization": f"Bearer {key}"}
        return Client(admin.url).http.post(f"{admin.url}{deployment['path']}/predict", json=body, headers=headers)

    with signed_in(admin, "/deployments", "Deployments") as page:
        look(page, "deployments")
        press(page, MARKUP)
        expect_status(page, "Ready")
        press(page, "Change")
        answer(page, {"Version": "other v1"}, "Save")
        expect(page.locator(".tiles")).to_contain_text("other v1")
        expect_status(page, "Ready")
        assert admin.get("deployments", deployment)["version"]["id"] == other

        press(page, "Replace the key")
        answer(page, {}, "Replace")
        assert (call(take_secret(page)).status_code, call(deployment["key"]).status_code) == (200, 401)
        press(page, "Stop")
        answer(page, {}, "Stop")
        expect_status(page, "Stopped")
        press(page, "Delete")
        answer(page, {}, "Delete")
        expect(page.get_by_text("No deployments yet")).to_be_visible()


def version_of(client, rows, folder, task, base="tiny", **options):
    (path := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job = train(client, client.upload(path), task, base, {"max_steps": 1} | options, model_name=folder.name)
    return client.get("versions", job["output_version"])


@pytest.mark.parametrize(
    ("job", "values", "expected"),
    [
        (
            {"task": TOKENS, "rows": TAGGED},
            {"Text": "my <b> card"},
            lambda outputs: re.compile(".*".join(map(re.escape, outputs[0]["tokens"]))),
        ),
        (
            {"task": VECTORS, "rows": PAIRS},
            {"Text": "card", "Text to compare it with": "card"},
            lambda _: "1.000cosine",
        ),
        (
            {"task": LANGUAGE, "rows": QUESTIONS, "base": "llama"},
            {"Prompt": "my card"},
            lambda outputs: outputs[0]["completion"].strip() or "The model wrote nothing.",
        ),
        (
            {"task": TASK, "rows": [{"text": row["text"], "labels": [row["category"], MARKUP]} for row in ROWS]},
            {"Text": "my card"},
            lambda outputs: f"{MARKUP}{outputs[0]['scores'][MARKUP]:.1%}",
        ),
        (
            {"task": TASK, "rows": [{"premise": "a", "hypothesis": "b", "label": label} for label in "xy"]},
            {"Text": "my card", "Second text": "my parcel"},
            lambda outputs: f"{outputs[0]['label']}{outputs[0]['score']:.1%} sure",
        ),
    ],
    ids=["tags", "embedding", "language", "sets", "pairs"],
)
def test_each_task_has_its_form(admin, tmp_path, request, job, values, expected):
    version = version_of(admin, folder=tmp_path, **job)
    with signed_in(admin, f"/versions/{version['id']}", version["name"]) as page:
        outputs = predict(page, values)
        expect(page.get_by_role("region", name="Prediction")).to_contain_text(expected(outputs))
        look(page, f"try-{request.node.callspec.id}")


def test_images_are_previewed_and_a_large_photo_is_tried(admin, pictures, tmp_path):
    photo = tmp_path / "photo.bmp"
    Image.open(pictures / "red" / "0.jpg").resize((1600, 1200)).save(photo)  # more than a request may have
    with signed_in(admin, "/datasets", "Datasets") as page:
        page.get_by_label("Upload files").set_input_files(shutil.make_archive(tmp_path / "pictures", "zip", pictures))
        expect(page.locator(".gallery figcaption").filter(has_text="red").first).to_be_visible()
        look(page, "dataset-images")
        press(page, "Train a model")
        fill(page, {"Base model": "resnet", "Epochs": 1})
        press(page, "Start the job")
        press(page, "Open the model")
        control(page, "Image").set_input_files(photo)
        [output] = predict(page, {})
        expect(page.locator(".verdict strong")).to_have_text(output["label"])
        look(page, "try-image")


def test_a_user_is_invited_given_rights_and_shown_what_is_shared(admin, tickets, trained):
    with signed_in(admin, "/users", "Users", refusals=[404]) as page:
        press(page, "Invite a user")
        answer(page, {"User name": "grace"}, "Invite")
        link = take_secret(page)
        press(page.get_by_role("row", name="grace"), "Edit")
        control(page, "May run scripts").check()
        look(page, "user")
        answer(page, {"Storage in GB": 1.5}, "Save")
        expect(page.get_by_role("row", name="grace")).to_contain_text("0 B of 1.5 GB")
        look(page, "users")

        deployment = admin.create("deployments", name="shared", version=trained["output_version"], replicas=0)
        admin.share("deployments", deployment, "grace")
        visit(page, f"/datasets/{tickets['id']}", MARKUP)
        press(page, "Share")
        answer(page, {"User name": "grace"}, "Add")
        expect(page.get_by_role("dialog").get_by_role("listitem")).to_contain_text("grace")
        look(page, "share")
        page.keyboard.press("Escape")
        press(page, "admin")
        press(page, "Sign out")
        expect_heading(page, "Sign in")

        page.goto(link)
        expect_heading(page, "Choose a password")
        fill(page, {"Password": PASSWORD, "Repeat it": PASSWORD})
        press(page, "Save and sign in")
        expect_heading(page, "Home")
        expect(page.get_by_role("link", name="Users")).to_have_count(0)
        visit(page, f"/datasets/{tickets['id']}", MARKUP)
        expect(page.locator(".page-header .actions > *")).to_have_text(["Download", "Train a model"])
        visit(page, f"/deployments/{deployment['id']}", "shared")  # without its model
        admin.delete("deployments", deployment)
        page.goto(f"{admin.url}/#/jobs/{trained['id']}")
        expect(page.get_by_text("Not found")).to_be_visible()
        look(page, "not-found")

        visit(page, "/jobs/new", "New job")
        page.get_by_role("radio", name="Script").check()
        fill(page, {"Python source": "import sys\nsys.exit(sys.argv[1])", "Arguments": MARKUP})
        look(page, "new-script")
        press(page, "Start the job")
        expect(page.get_by_role("alert")).to_contain_text(MARKUP)
        look(page, "job-failed")


def test_tokens_and_the_password_are_managed(admin):
    invite(admin, "lin")
    with opened(f"{admin.url}/#/account", refusals=[401]) as page:
        sign_in(page, "lin", "not the password")
        expect(page.get_by_role("alert")).to_be_visible()
        look(page, "sign-in")
        sign_in(page, "lin")
        press(page, "New token")
        answer(page, {"Name": MARKUP}, "Create")
        program = Client(admin.url, take_secret(page))
        assert program.request("GET", "/me")["name"] == "lin"
        look(page, "account")
        press(page.get_by_role("row", name=MARKUP), "Revoke")
        answer(page, {}, "Revoke")
        expect(page.get_by_role("row", name=MARKUP)).to_have_count(0)
        with pytest.raises(PlatformError):
            program.request("GET", "/me")

        press(page, "Change password")
        answer(page, {"Current password": PASSWORD, "New password": PASSWORD * 2}, "Save")
        expect(page.get_by_text("Your password is changed.")).to_be_visible()
        page.context.clear_cookies()
        expect_heading(page, "Sign in")
        sign_in(page, "lin", PASSWORD * 2)
        expect_heading(page, "lin")


def test_jobs_are_searched_and_paged_and_a_page_outlasts_a_lost_connection(admin, tickets):
    client = invite(admin, "sam")
    [user] = admin.list("users", search="sam")
    admin.change("users", user, quota={"running_jobs": 0})
    admin.share("datasets", tickets, "sam")
    jobs = [client.submit("finetune", name=f"job {n}", task=TASK, base="tiny", dataset=tickets) for n in range(27)]
    with signed_in(admin, "/jobs", "Jobs", name="sam", refusals=["ERR_INTERNET_DISCONNECTED"]) as page:
        names = page.locator("tbody a")
        press(page, "Older")
        expect(names).to_have_text(["job 1", "job 0"])
        page.get_by_label("Search").fill("job 26")
        expect(names).to_have_text(["job 26"])
        names.click()
        expect(page.get_by_text("Waiting for")).to_be_visible()
        look(page, "job-queued")
        page.context.set_offline(True)
        expect(page.get_by_text("The server cannot be reached.")).to_be_visible()
        look(page, "offline")
        client.cancel(jobs[26])
        page.context.set_offline(False)
        expect_status(page, "Cancelled")
        expect(page.get_by_text("The server cannot be reached.")).to_have_count(0)
        page.go_back()
        expect(names).to_have_text(["job 26"])
        page.get_by_label("Status").select_option("failed")
        expect(page.get_by_text("Nothing matches")).to_be_visible()
    for job in jobs:
        client.cancel(job)


def test_an_upload_shows_its_progress_and_what_is_wrong_with_it(admin, tmp_path):
    (large := tmp_path / "large.csv").write_bytes(b"text,label\n" * 10**6)
    (empty := tmp_path / "empty.csv").write_text("text,label\n")
    with signed_in(admin, "/datasets", "Datasets") as page:
        network = page.context.new_cdp_session(page)
        network.send("Network.enable")
        speeds = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 20_000}
        network.send("Network.emulateNetworkConditions", speeds)
        page.get_by_label("Upload files").set_input_files(large)
        expect(page.locator(".upload")).to_contain_text(re.compile(r"[\d.]+ [kM]B of 11 MB"))
        look(page, "datasets")
        press(page, "Cancel")
        expect(page.locator(".upload")).to_have_count(0)

        page.get_by_label("Upload files").set_input_files(empty)
        expect(page.get_by_role("alert")).to_contain_text("empty.csv")
        look(page, "dataset-failed")
        press(page, "Rename")
        answer(page, {"Name": "nothing"}, "Save")
        expect_heading(page, "nothing")
    assert not admin.list("datasets", search="large")
