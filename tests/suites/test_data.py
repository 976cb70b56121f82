import gzip
import io
import json
import os
import threading
import tracemalloc

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import wherry_suites
from tests.suites.models import TASK, start
from wherry_suites import UserError
from wherry_suites.data.columns import expected_names, find_columns
from wherry_suites.data.readers import read_table
from wherry_suites.tasks.text_classification import LABEL, TEXT

TEXTS = ["Café, s'il vous plaît", 'He said "no"; twice', "two\nlines", "It costs £5 — really", "NA", "null", "007"]
LABELS = ["NA", "None", "007", "null", "NA", "7", "nan"]


def delimited(mark=",", header=("text", "label"), newline="\n"):
    def quoted(field):
        return '"' + field.replace('"', '""') + '"' if set(field) & set(mark + '"\n') else field

    rows = [header, *zip(TEXTS, LABELS, strict=True)]
    return "".join(mark.join(map(quoted, row)) + "\n" for row in rows).replace("\n", newline)


RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def texts(table, column, **options):
    return [row.text(column, **options) for row in table]


def read(tmp_path, content, name="data.csv", **given):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(tmp_path / name, expected_names([TEXT, LABEL], given))
    columns = find_columns(table, [TEXT, LABEL], given)
    return texts(table, columns["text"]), texts(table, columns["label"])


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


CELLS = [["Text ", "Label"], *([text, 7 if label == "7" else label] for text, label in zip(TEXTS, LABELS, strict=True))]
SAVED_AS = {
    "table.parquet": parquet(RECORDS),
    "book.xlsx": workbook(notes=[["Read me"]], tickets=[["Tickets of March"], [], *CELLS[:3], [], *CELLS[3:]]),
    "zipped.csv.gz": gzip.compress(delimited(";").encode("utf-16")),
    "zipped.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "clean.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "windows.csv": delimited(newline="\r\n").encode("cp1252"),
    "unicode.txt": delimited("\t", newline="\r\n").encode("utf-16"),
    "mac.csv": delimited(newline="\r"),
    "semicolons.csv": delimited(";"),
    "hint.csv": "sep=;\n" + delimited(";"),
    "header.csv": delimited(header=(" Text ", "CATEGORY")),
    "title.csv": "Tickets of March,\n,\n" + delimited(),
    "gaps.csv": "\n" + delimited().replace("NA,NA\n", "NA,NA,,\n\n,\n") + " \n",
    "lines.jsonl": JSON_LINES,
    "lines.json": ("\ufeff" + JSON_LINES.replace("}\n", "}\r\n\r\n")),
    "lines.txt": JSON_LINES,
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name):
    assert read(tmp_path, SAVED_AS[name], name) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a\u200bb", "utf-8"),
        ("Où est ma carte, je suis très déçu", "cp1252"),
        ("Le colis n'est pas arrivé à temps. Problème de connexion", "cp1252"),
        ("my card is late, ask Søren or señor Muñoz", "cp1252"),
        ("Gdzie jest moja karta płatnicza? Proszę", "cp1250"),
        ("Привет, как дела сегодня", "cp1251"),
        ("こんにちは、元気ですか", "cp932"),
    ],
)
def test_other_scripts_are_not_garbled(tmp_path, text, encoding):
    assert read(tmp_path, ("text;label\n" + f"{text};a\n" * 5).encode(encoding))[0] == [text] * 5


@pytest.mark.parametrize("kind", [pandas.DataFrame, pyarrow.Table.from_pylist, iter])
def test_tables_in_python_give_the_same_rows_and_name_a_gap(kind):
    table = read_table(kind(RECORDS))
    assert (texts(table, "text"), texts(table, "label")) == (TEXTS, LABELS)
    with pytest.raises(UserError, match="row 3, column 'label': the field is missing"):
        texts(read_table(kind([*RECORDS[:2], {"text": "a"}])), "label")


def test_a_fence_of_markdown_is_text_unless_it_closes_one_around_the_table(tmp_path):
    assert read(tmp_path, 'text,label\n"```\ncode\n```",a\n```,b\n')[0] == ["```\ncode\n```", "```"]
    (tmp_path / "texts.csv").write_text("```\ntext\nmy card\n```\n")
    with pytest.raises(UserError, match="line 4: the table is inside a Markdown code block"):
        list(read_table(tmp_path / "texts.csv", ["text"]))


def test_a_pipe_can_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[JSON_LINES]).start()
    table = read_table(tmp_path / "pipe")
    assert (texts(table, "text"), texts(table, "label")) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", workbook(train=CELLS, test=CELLS), "has data in the sheets 'train', 'test'"),
        ("a.xlsx", workbook(a=[[], *CELLS[:2], ["a"]]), "row 4, column 'Label': the field is missing"),
        ("a.xlsx", b"text,label", "cannot be read as a workbook"),
        ("a.parquet", parquet(RECORDS)[:-9], "cannot be read as Parquet"),
        ("a.csv.gz", gzip.compress(delimited().encode())[:-9], "damaged gzip file"),
    ],
    ids=range(5),
)
def test_what_is_wrong_with_a_binary_file_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, name)


def test_an_encoding_is_found_even_if_it_first_shows_late_in_the_file(tmp_path):
    content = "text,label\n" + f"{'plain ' * 99},a\n" * 4000 + "It costs £5 — really très déçu,b\n"
    assert read(tmp_path, content.encode("cp1252"))[0][-1] == "It costs £5 — really très déçu"


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_the_memory_for_a_file_does_not_grow_with_its_texts(tiny, tmp_path, suffix):
    peaks, text = [], "my card " * 40
    for count in (100, 300):
        row = (
            f"{text},{{}},{'x' * 50_000}\n"
            if suffix == "csv"
            else f'{{{{"text": "{text}", "label": {{}}, "more": "{"x" * 50_000}"}}}}\n'
        )
        (tmp_path / f"a.{suffix}").write_text(
            "text,label,more\n" * (suffix == "csv") + "".join(row.format(n % 2) for n in range(count))
        )
        tracemalloc.start()
        start(tiny, tmp_path / f"a.{suffix}")[1].advance()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 500_000  # of the ten million bytes that it is longer


def test_one_bad_byte_does_not_garble_a_file(tmp_path):
    with pytest.raises(UserError, match="line 52: this is not text in utf-8"):
        read(tmp_path, ("text,label\n" + "très déçu,a\n" * 50).encode() + b"it\x92s,b\n")


def test_tabs_need_no_quoting(tmp_path):
    texts = ['"open quote', "middle", 'a 27"', '"Great" film']
    content = "text\tlabel\n" + "".join(f"{text}\ta\n" for text in texts) + '"say ""hi"""\ta\n'
    assert read(tmp_path, content, "a.tsv")[0] == [*texts, 'say "hi"']


def test_no_row_of_data_is_lost_to_the_header_or_for_being_empty(tmp_path):
    assert read(tmp_path, "text,type\nhello,greeting\nReview,category\n\ufefftext,type\n")[0] == ["hello", "Review"]
    (tmp_path / "one.csv").write_text('text\na\n""\n\ntext\n')
    assert texts(read_table(tmp_path / "one.csv", {"text"}), "text", may_be_empty=True) == ["a", "", "text"]


def test_line_separators_inside_json_strings_stay_text(tmp_path):
    assert read(tmp_path, '{"text": "a\u2028b\x85c", "label": 1.0}\n{"text": 5, "label": true}', "a.jsonl") == (
        ["a\u2028b\x85c", "5"],
        ["1", "true"],
    )


def test_a_single_column_may_hold_any_delimiter_but_an_unquoted_comma_is_not_guessed_at(tmp_path):
    path = tmp_path / "one.csv"
    path.write_text('text\nfirst; second\nthird; fourth\n"a, b"\n')
    assert texts(read_table(path, {"text"}), "text") == ["first; second", "third; fourth", "a, b"]
    path.write_text("text\nhello, world\nyes, please\nno, thanks\n")
    with pytest.raises(UserError, match="line 2: there are 2 fields but 1 column"):
        list(read_table(path, {"text"}))


@pytest.mark.parametrize(
    ("header", "given", "expected"),
    [
        ("text,category", {}, ("1", "2")),
        ("label,id,sentence", {}, ("3", "1")),
        (",complaint,label", {}, ("2", "3")),
        ("text,team", {}, ("1", "2")),
        ("text,label,label_text", {}, ("1", "2")),
        ("a,b,c", {"text": "C", "label": "a"}, ("3", "1")),
        ("text,label,category", {"label": "category"}, ("1", "3")),
    ],
)
def test_columns_are_found(tmp_path, header, given, expected):
    row = ",".join(map(str, range(1, header.count(",") + 2)))
    assert read(tmp_path, f"{header}\n{row}\n", **given) == ([expected[0]], [expected[1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "text,label,category\n1,2,3",
            "holds the label; its columns are 'text', 'label', 'category'. Choose with --label-column",
        ),
        ("id,text\n1,a", "holds the label"),
        ("where is my card,delivery\nhello,greeting", "holds the text and which the label"),
        ('text,label\n"two\nlines",a\nb\n', r"data\.csv, line 4, column 'label': the field is missing"),
        ("text,label\na,b\n ,c\n", "line 3, column 'text': the field is empty"),
        ("text,label\na,b\nc, d,e\n", "line 3: there are 3 fields but 2 columns"),
        ('text,label\na,b\n"open,c\nd,e\n', "line 3: a quotation mark is not closed"),
        ('{"text": "a", "label": "b"}\n\n{"text": "c"}', "line 3, column 'label': the field is missing"),
        ('{"text": "a", "label": null}', "line 1, column 'label': the field is missing"),
        ('{"text": "a", "label": ["b"]}', "expected text or a number, got a list"),
        ('{"text": "\\ud83d", "label": "b"}', "half of a surrogate pair"),
        ('{"text": "a", "label": "b"}\n{"text": ', "line 2, column 9: not valid JSON"),
        ('{"text": "a", "label": "b"}\n3', "line 2: expected an object"),
        (("text;label\n" + "Où est ma carte;a\n" * 5).encode("cp1252"), "could be in Windows-125. or in Windows-125."),
        *(
            (f"text;label\nmy card is late;a\nask {name} about it;b\n".encode("cp1250"), "could be in .*1250")
            for name in ("Dvořák", "Győr", "Kovač", "Wrocław", "Timişoara")
        ),
        ("text,label\nà la carte,a\n".encode("cp1252"), "could be in .* another script"),
        *(
            (f"text,label\nwhere is my card,b\n{word},a\nthank you very much,b\n".encode(code), "another script")
            for word, code in (("да", "cp1251"), ("日本", "cp932"), ("안녕", "cp949"))
        ),
        ("Here it is:\n```csv\ntext,label\na,b\n```\n", "line 5: the table is inside a Markdown code block"),
        (b"PK\x03\x04\x14\x00\x06\x00" + bytes(range(256)), "is not text"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_one_label_map_comes_from_the_training_data(tiny, tmp_path):
    train = [{"text": text, "label": label} for text, label in [("card", 10), ("parcel", 2), ("password", 1)] * 4]
    metrics = wherry_suites.finetune(
        TASK, model=tiny, train=train, eval=train[:1], output=tmp_path, max_steps=60, lr=3e-3, dropout=0
    )
    assert json.loads((tmp_path / "config.json").read_text())["id2label"] == {"0": "1", "1": "2", "2": "10"}
    assert (metrics["accuracy"], metrics["rows"]) == (1, 1)
    predictor = wherry_suites.load(tmp_path)
    assert [row["label"] for row in predictor.predict(["password", "parcel", "card"])] == ["1", "2", "10"]
    scores = predictor.evaluate([{"text": "card", "label": label} for label in (10, 10, 10, 2)])
    assert (scores["accuracy"], scores["f1"]) == (0.75, pytest.approx((6 / 7 + 0) / 2))

    unseen = [train[0], {"text": "card", "label": 3}]
    with pytest.raises(UserError, match="row 2, column 'label': the label '3' is not in the training data"):
        predictor.evaluate(unseen)
    with pytest.raises(UserError, match="the label '3'"):
        start("a model that is never looked for", train, eval=unseen)


def test_a_file_without_a_header_is_not_misread_when_a_label_looks_like_a_column_name(tiny, tmp_path):
    (tmp_path / "bare.csv").write_text("".join(f"text {row},{['question', 'comment'][row % 2]}\n" for row in range(30)))
    with pytest.raises(UserError, match="starts with a header"):
        start(tiny, tmp_path / "bare.csv")


def test_rows_that_are_cut_are_counted(tiny):
    _, trainer = start(tiny, [{"text": "my " * size, "label": size} for size in (3, 4, 5, 500)], max_length=6)
    assert trainer.examples.costs.tolist() == [5, 6, 6, 6]
    assert "2 cut to --max-length 6" in trainer.examples.summary
