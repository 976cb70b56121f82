"""What a worker finds in an upload."""

import gzip
import io
import json
import zipfile

import pandas
import pytest

from tests.suites.models import IMAGES, LANGUAGE, PAIRS, QUESTIONS, ROWS, TAGGED, TASK, TOKENS, TRAIN, VECTORS
from wherry.errors import UserError
from wherry_platform.storage import Storage
from wherry_platform.worker import archives, inputs
from wherry_platform.worker.examining import examine
from wherry_platform.worker.order import Order, Upload
from wherry_platform.worker.scratch import Scratch

LIMIT = 2 << 20


@pytest.fixture
def found_in(tmp_path):
    def found_in(filename, content):
        with Storage(str(tmp_path)).create("upload/data") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return examine(str(tmp_path), Upload("upload", filename, LIMIT))

    return found_in


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def workbook(rows):
    pandas.DataFrame(rows).to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


TABLES = {
    "a.csv": TRAIN.read_bytes,
    "a.txt": lambda: pandas.DataFrame(ROWS).to_csv(sep="\t", index=False).encode("utf-16"),
    "a.tsv": lambda: pandas.DataFrame(ROWS).to_csv(sep="\t", index=False),
    "a.csv.gz": lambda: gzip.compress(TRAIN.read_bytes()),
    "a.ZIP": lambda: zipped({"in/a.csv": TRAIN.read_bytes(), "__MACOSX/in/._a.csv": b"\0"}),
    "a.xlsx": lambda: workbook(ROWS),
    "a.parquet": lambda: pandas.DataFrame(ROWS).to_parquet(),
}


@pytest.mark.parametrize("filename", TABLES)
def test_a_table_is_the_same_in_any_kind_of_file(found_in, filename):
    found = found_in(filename, TABLES[filename]())
    assert (found["kind"], found["rows"], found["columns"]) == ("table", 100, list(ROWS[0]))
    assert found["preview"]["rows"] == [list(row.values()) for row in ROWS[:20]]
    assert found["preview"]["values"]["category"] == pandas.DataFrame(ROWS)["category"].value_counts().to_dict()
    assert next(iter(found["tasks"].items())) == (TASK, {"text_column": "text", "label_column": "category"})


CONLL = "".join("".join(map("{} {}\n".format, row["tokens"], row["tags"])) + "\n" for row in TAGGED)


@pytest.mark.parametrize(
    ("filename", "content", "task"),
    [
        ("a.jsonl", lines(QUESTIONS), LANGUAGE),
        ("a.jsonl", lines(PAIRS), VECTORS),
        ("a.jsonl", lines(TAGGED), TOKENS),
        ("a.txt", CONLL, TOKENS),
        ("a.md", "".join(row["text"] + "\n\n" for row in ROWS), LANGUAGE),
        ("a.txt", "".join(row["text"] + "\n" for row in ROWS), LANGUAGE),
    ],
    ids=lambda value: value[:12],
)
def test_the_likeliest_task_comes_first(found_in, filename, content, task):
    found = found_in(filename, content)
    assert (found["rows"], next(iter(found["tasks"]))) == (100, task)


@pytest.fixture
def picture(pictures):
    return (pictures / "red" / "1.png").read_bytes()


def test_images_are_found_as_any_system_zips_them(found_in, picture):
    content = zipped({"pets\\cat\\1.png": picture, "pets/xxxx/2.png": picture, "pets/.DS_Store": "", ".x/y/1.png": ""})
    found = found_in("pets.zip", content.replace(b"xxxx", "éé".encode()))  # UTF-8 that is not marked so
    assert found["preview"]["rows"] == [["cat/1.png", "cat"], ["éé/2.png", "éé"]]
    assert found["preview"]["images"][1].startswith("data:image/jpeg;base64,/9j/") and found["tasks"] == {IMAGES: {}}
    listed = found_in("a.zip", zipped({"labels.csv": "file,class\nall\\1.png,cat\n", "all/1.png": picture}))
    assert listed["preview"]["rows"] == [["all/1.png", "cat"]]
    broken = found_in("pets.zip", zipped({"cat/1.png": picture, "dog/2.png": picture[:99]}))
    assert broken["error"].startswith("pets.zip/dog/2.png cannot be read as an image")


@pytest.mark.parametrize(
    ("filename", "make", "error"),
    [
        ("a.zip", lambda: zipped({"a/../../out.csv": "x"}), "leads out of its folder"),
        ("a.zip", lambda: zipped({"..\\out.csv": "x"}), "leads out of its folder"),
        ("a.zip", lambda: zipped({"/tmp/out.csv": "x"}), "leads out of its folder"),
        ("a.zip", lambda: zipped({"a/" * 2000 + "x": "x"}), "more than 100 deep"),
        ("a.zip", lambda: zipped({"a": "x", "a/b": "x"}), "cannot unpack 'a/b'"),
        ("a.zip", lambda: zipped({"a.csv": bytes(LIMIT), "b.csv": "x"}), "more than the limit of 2,097,152"),
        ("a.zip", lambda: zipped({"a.csv.gz": gzip.compress(bytes(LIMIT + 1))}), "more than the limit"),
        ("a.csv", lambda: gzip.compress(bytes(LIMIT + 1)), "more than the limit"),
        ("a.xlsx", lambda: zipped({"xl/workbook.xml": bytes(LIMIT + 1)}), "more than the limit"),
        ("a.xlsx.gz", lambda: gzip.compress(zipped({"a": bytes(LIMIT + 1)})), "compressed twice"),
        ("a.zip", lambda: zipped({"a.csv": "x"}, zipfile.ZIP_BZIP2), "unusual compression"),
        ("a.zip", lambda: zipped({"a.csv": TRAIN.read_bytes()})[:-30], "not a whole zip file"),
        ("a.zip", lambda: zipped({}), "there are no images in a.zip"),
        ("a.csv", lambda: "text,label\n", "a.csv has no rows"),
        ("a.jsonl", lambda: lines(PAIRS) + "{", "a.jsonl, line 101"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(found_in, filename, make, error):
    found = found_in(filename, make())
    assert found["status"] == "failed" and error in found["error"] and "wherry-work" not in found["error"]


def test_an_archive_makes_no_links_and_gains_nothing_by_a_false_size(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    (tmp_path / "a.zip").write_bytes(zipped({link: str(tmp_path)}))
    archives.unpack(tmp_path / "a.zip", tmp_path / "a", LIMIT)
    assert (tmp_path / "a/link").is_file() and not (tmp_path / "a/link").is_symlink()

    size = (4 * LIMIT).to_bytes(4, "little")
    (tmp_path / "b.zip").write_bytes(zipped({"x": bytes(4 * LIMIT)}).replace(size, (9).to_bytes(4, "little")))
    with pytest.raises(UserError, match="not a whole zip file"):
        archives.unpack(tmp_path / "b.zip", tmp_path / "b", LIMIT)
    assert (tmp_path / "b/x").stat().st_size <= 9


def test_a_table_of_images_names_no_file_outside_its_upload(pictures, tmp_path):
    order = Order({"options": {"image_column": "other"}}, IMAGES, None, {"dataset": None}, {}, {})
    for path in (pictures / "red/1.png", "../1.png", "a\\..\\..\\1.png"):
        (tmp_path / "a.csv").write_text(f"image,other,label\n1.png,{path},red\n")
        with pytest.raises(UserError, match="line 2, column 'other': the path must start from this file's folder"):
            inputs.arguments(order, {"dataset": tmp_path / "a.csv"})
    (tmp_path / "a.csv").write_text("other,label\n~/1.png,red\n")
    rows = inputs.arguments(order, {"dataset": tmp_path / "a.csv"})[0]["dataset"]
    assert rows == [{"image": f"{tmp_path}/~/1.png", "label": "red"}]


def test_a_worker_clears_away_what_a_killed_one_has_left(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "wherry-work-old").mkdir()
    (tmp_path / "wherry-work-old/locked").touch()
    with Scratch() as first, Scratch() as second:
        assert set(tmp_path.iterdir()) == {first.path, second.path}
