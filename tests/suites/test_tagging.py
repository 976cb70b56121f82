"""The token-classification task."""

import gzip
import json

import numpy as np
import pytest
import transformers as tf

import wherry_suites
from tests.suites.models import TAGGED, TOKENS, start
from wherry_suites import UserError
from wherry_suites.job import Job
from wherry_suites.tasks import TokenClassification
from wherry_suites.tasks.token_classification import entities, windows

SENTENCES = [
    {"tokens": ["#tag", '"', "my", "card"], "tags": ["O", "O", "O", "B-thing"]},
    {"tokens": ["#", "NA", "\u200b", "New", "York"], "tags": ["O", "O", "O", "B-place", "I-place"]},
]


def conll(line="{}\t{}\n", gap="\n"):
    return gap.join("".join(map(line.format, row["tokens"], row["tags"])) for row in SENTENCES)


SAVED_AS = {
    "tabs.conll": conll(),
    "gap of one tab.annotated": conll(gap="\t\n") + "\n\n",
    "2003.txt": "-DOCSTART- -X- -X- O\n\n" + conll("{} NN B-NP {}\n"),
    "comments.tsv.txt": "# id = 1\n" + conll(gap="\n# id = 2\n"),
    "no header.tsv": conll(),
    "header.tsv": "Tokens\tNER_tags\n" + conll(),
    "rows.tsv": "tokens\ttags\n"
    + "".join(" ".join(x["tokens"]) + "\t" + " ".join(x["tags"]) + "\n" for x in SENTENCES),
    "tag first.bio": conll("{1}\t{0}\n"),
    "numbered.conll": conll("1\t{}\t{}\tchecked\n"),
    "quoted.txt": conll('"{}"\t"{}"\n').replace('"""', '""""'),
    "windows.conll": conll().replace("\n", "\r\n").encode("utf-8-sig"),
    "zipped.conll.gz": gzip.compress(conll().encode()),
    "lines.jsonl": "".join(
        json.dumps({"id": 1, "tokens": x["tokens"], "ner_tags": x["tags"]}) + "\n" for x in SENTENCES
    ),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_form_of_the_file_gives_the_same_examples(tiny, tmp_path, name):
    content = SAVED_AS[name]
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    examples = start(tiny, tmp_path / name, task=TOKENS)[1].examples
    assert examples.items.tolist() == [4, 5]
    assert examples.digest() == start(tiny, SENTENCES, task=TOKENS)[1].examples.digest()


def test_a_word_without_a_tag_is_named(tiny, tmp_path):
    (tmp_path / "a.conll").write_text("my\tO\ncard\n")
    with pytest.raises(UserError, match=r"a\.conll, line 2: there are 1 fields, but 2 on the first line"):
        start(tiny, tmp_path / "a.conll", task=TOKENS)
    with pytest.raises(UserError, match="row 1, column 'tags': there are 1 tags for 2 words"):
        start(tiny, [{"tokens": ["a", "b"], "tags": ["O"]}], task=TOKENS)
    (tmp_path / "a.conll").write_text("Weekly report\n\n" + conll())
    with pytest.raises(UserError, match="sentence at line 1, column 'tags': the tag 'report' has no prefix"):
        start(tiny, tmp_path / "a.conll", task=TOKENS)
    with pytest.raises(UserError, match="each row of the data has one word"):
        start(tiny, [{"words": "my", "tags": "O"}, {"words": "card", "tags": "B-thing"}], task=TOKENS)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a O B-b B-b", [("a", 0, 2), ("b", 3, 4), ("b", 4, 5)]),
        ("I-a I-a B-a I-b O I-b", [("a", 0, 2), ("a", 2, 3), ("b", 3, 4), ("b", 5, 6)]),
        ("S-a B-a-x E-a-x I-a-x U-b", [("a", 0, 1), ("a-x", 1, 3), ("a-x", 3, 4), ("b", 4, 5)]),
        ("NOUN NOUN O", [("NOUN", 0, 1), ("NOUN", 1, 2)]),
    ],
)
def test_entities_are_found_in_each_scheme(tags, expected):
    assert entities(tags.split()) == expected


@pytest.mark.parametrize("room", [1, 3, 14, 100])
def test_windows_fit_and_tag_each_word_once(room):
    for seed in range(20):
        sizes = np.random.default_rng(seed).integers(1, min(room, 9) + 1, 60).tolist()
        parts = list(windows(sizes, room))
        assert [word for _, tagged in parts for word in tagged] == list(range(60))
        assert all(sum(sizes[word] for word in seen) <= room and set(tagged) <= set(seen) for seen, tagged in parts)
        assert room < 100 or all(seen.start < tagged.start for seen, tagged in parts[1:])


@pytest.mark.parametrize("max_length", [16, 128])
def test_every_word_of_a_long_text_is_tagged_and_scored(tiny, tmp_path, max_length):
    long = [
        {key: [x for row in TAGGED[at : at + 20] for x in row[key]] for key in TAGGED[0]} for at in range(0, 100, 20)
    ]
    metrics = wherry_suites.finetune(
        TOKENS, model=tiny, train=TAGGED + long, eval=long, output=tmp_path, max_length=max_length, epochs=20, lr=1e-2
    )
    tags = [tag for row in long for tag in row["tags"]]
    assert (metrics["words"], metrics["entities"], metrics["rows"]) == (len(tags), tags.count("B-thing"), 5)
    assert metrics["f1"] > 0.8
    guesses = [tag for row in wherry_suites.load(tmp_path).predict(long) for tag in row["labels"]]
    right = sum(a == b == "B-thing" for a, b in zip(tags, guesses, strict=True))
    assert metrics["f1"] == pytest.approx(2 * right / (tags + guesses).count("B-thing"))


def test_the_export_tags_in_transformers_as_it_does_here(tiny, tmp_path):
    wherry_suites.finetune(TOKENS, model=tiny, train=TAGGED, output=tmp_path, epochs=10, lr=1e-2)
    theirs, report = tf.AutoModelForTokenClassification.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    words = ["where", "is", "my", "card", "?"]
    chances = theirs(
        **tf.AutoTokenizer.from_pretrained(tmp_path)(words, is_split_into_words=True, return_tensors="pt")
    ).logits.softmax(2)
    entity = {
        "label": "thing",
        "text": "card",
        "start": 3,
        "end": 4,
        "score": pytest.approx(chances[0, 4].max().item()),
    }
    (tmp_path / "new.txt").write_text("where is my card?\n")
    predictor = wherry_suites.load(tmp_path, precision="fp32")
    expected = {"tokens": words, "labels": ["O", "O", "O", "B-thing", "O"], "entities": [entity]}
    assert predictor.predict(["", "where is my card?", {"text": words}])[1:] == [expected] * 2
    assert predictor.predict(tmp_path / "new.txt") == [expected]
    assert predictor.predict([""]) == [{"tokens": [], "labels": [], "entities": []}]


def test_robertas_words_have_the_ids_that_they_have_after_a_space():
    name = "FacebookAI/roberta-base"
    _, examples, _ = TokenClassification.plan(Job(task=TOKENS, model=name, train=SENTENCES, output=""))
    tokenizer = tf.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    expected = tokenizer([row["tokens"] for row in SENTENCES], is_split_into_words=True)["input_ids"]
    assert [ids.tolist() for ids in examples["ids"]] == expected
