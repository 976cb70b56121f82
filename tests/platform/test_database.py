"""The database is a stored format."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.platform.servers import PASSWORD
from wherry.errors import UserError
from wherry_platform.database import Database
from wherry_platform.tables import Table


def test_the_migrations_make_the_tables(platform):
    with platform.reading() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Table.metadata) == []


def test_a_database_of_a_later_release_is_refused(platform, database_url):
    with platform.writing() as session:
        session.connection().exec_driver_sql("UPDATE alembic_version SET version_num = 'later'")
    with closing(Database(database_url)) as database, pytest.raises(UserError, match="a newer version of Wherry"):
        database.migrate()


@pytest.mark.system
def test_postgresql_serves_one_server(postgres):
    url = postgres.new_database()
    with closing(Database(url)) as first, closing(Database(url)) as second:
        first.claim()
        with pytest.raises(UserError, match="another server"):
            second.claim()


def test_a_bad_address_is_named_without_its_password(tmp_path):
    for url in ("mysql://ada:secret@host/name", "secret", f"postgresql://ada:secret@/name?host={tmp_path}"):
        with pytest.raises(UserError, match="database") as caught:
            Database(url)
        assert "secret" not in str(caught.value)


class TestTheFirstRelease:
    @pytest.fixture
    def database_url(self, tmp_path):
        with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
            connection.executescript(Path(__file__).with_name("release-0.1.sql").read_text())
        return f"sqlite:///{tmp_path}/old.db"

    def test_its_database_opens(self, connect):
        (ada := connect()).log_in("ada", PASSWORD)
        [dataset], [sweep], [model], [deployment] = map(ada.list, ("datasets", "sweeps", "models", "deployments"))
        job, [version] = ada.get("jobs", sweep["best_job"]), model["versions"]
        assert (dataset["rows"], len(ada.request("GET", f"/datasets/{dataset['id']}/preview")["rows"])) == (4, 4)
        assert (job["output_version"], deployment["version"]["id"]) == (version["id"], version["id"])
        assert version["lineage"][0]["inputs"]["dataset"]["sha256"] == dataset["sha256"]
        assert "2 steps" in ada.log(job) and len(ada.curves(job)["loss"]) == 2
        assert ada.request("GET", f"/models/{model['id']}/shares") == ["admin"]
