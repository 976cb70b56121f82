"""What users do with a running server, on SQLite and on PostgreSQL."""

import zipfile

import pytest

import wherry_suites
from tests.platform.servers import invite
from tests.suites.models import TASK, TEST, TRAIN
from wherry_platform import PlatformError

pytestmark = pytest.mark.system

RECIPE = {"epochs": 15, "lr": 3e-3}
TEXTS = ["I was charged twice", "The app crashes when I open it"]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def server(request, start_server, llama, resnet):
    database = ["--database", request.getfixturevalue("postgres").new_database()] if request.param != "sqlite" else []
    server = start_server("--model", f"llama={llama}", "--model", f"resnet={resnet}", *database)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def admin(server):
    return server.admin()


@pytest.fixture(scope="module")
def ada(admin):
    return invite(admin, "ada")


@pytest.fixture(scope="module")
def data(ada):
    return {"dataset": ada.upload(TRAIN)["id"], "eval_dataset": ada.upload(TEST)["id"]}


@pytest.fixture(scope="module")
def trained(ada, data):
    return ada.wait(
        "jobs", ada.submit("finetune", task=TASK, base="tiny", options=RECIPE, model_name="tickets", **data)
    )


@pytest.fixture(scope="module")
def locally(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("locally")
    return folder, wherry_suites.finetune(
        TASK, model=tiny, train=TRAIN, eval=TEST, output=folder, device="cpu", **RECIPE
    )


def refused(status, words):
    return pytest.raises(PlatformError, match=words, check=lambda error: error.status == status)


def test_a_job_makes_the_model_that_the_command_makes(ada, trained, locally, tmp_path):
    folder, metrics = locally
    assert trained["metrics"]["accuracy"] == metrics["accuracy"]
    assert (trained["step"], trained["total_steps"], trained["attempts"]) == (60, 60, 1)
    assert [loss for _, loss in ada.curves(trained)["loss"]] == pytest.approx(metrics["train"]["losses"])
    assert "100 rows" in ada.log(trained) and "wherry-work" not in ada.log(trained)

    ada.download("versions", trained["output_version"], tmp_path / "model.zip")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert archive.read("model.safetensors") == (folder / "model.safetensors").read_bytes()
        assert not any("checkpoints" in name for name in archive.namelist())
    found, expected = (
        ada.predict("versions", trained["output_version"], TEXTS),
        wherry_suites.load(folder).predict(TEXTS),
    )
    assert found == [pytest.approx(each) for each in expected]
