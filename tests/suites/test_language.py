"""The causal-lm task, and generation."""

import json

import numpy as np
import pytest
import torch
import transformers as tf

import wherry_suites
from tests.suites.models import GPT2, LANGUAGE, QUESTIONS, SMOL, TEMPLATE, TRAIN, WHERRY, make_decoder, run, start
from wherry_suites import UserError
from wherry_suites.data.chat import ChatTemplate
from wherry_suites.generation import Sampling
from wherry_suites.job import Job
from wherry_suites.tasks import CausalLM

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is my card?"},
    {"role": "assistant", "content": "In the post."},
    {"role": "user", "content": " And my\u2028parcel? "},
    {"role": "assistant", "content": "Lost.\n"},
]


def encoded(model, train, **options):
    """The task, and for each row its ids and those of them that are learned."""
    task, examples, _ = CausalLM.plan(Job(task=LANGUAGE, model=model, train=train, output="", **options))
    rows = zip(examples["ids"], examples["targets"], strict=True)
    return task, [([*ids.tolist(), int(targets[-1])], targets[targets >= 0].tolist()) for ids, targets in rows]


@pytest.mark.parametrize("real", [False, True])
def test_a_conversation_has_the_ids_of_its_template_and_only_the_answers_are_learned(llama, real):
    model = SMOL if real else llama
    tokenizer = tf.AutoTokenizer.from_pretrained(model)
    sharegpt = [
        {"from": {"user": "human", "assistant": "gpt"}.get(x["role"], x["role"]), "value": x["content"]} for x in CHAT
    ]
    _, rows = encoded(model, [{"messages": CHAT}, {"messages": json.dumps(CHAT)}, {"messages": sharegpt}])
    assert rows[0] == rows[1] == rows[2]
    assert rows[0][0] == tokenizer.apply_chat_template(CHAT)["input_ids"]
    assert tokenizer.decode(rows[0][1]) == f"In the post.{tokenizer.eos_token}\nLost.\n{tokenizer.eos_token}\n"

    _, [(ids, learned)] = encoded(model, [{"question": CHAT[1]["content"], "answer": CHAT[2]["content"]}])
    prompt = tokenizer.apply_chat_template(CHAT[1:2], add_generation_prompt=True)["input_ids"]
    assert ids == prompt + learned == tokenizer.apply_chat_template(CHAT[1:3])["input_ids"]
    assert wherry_suites.load(model).task.generator.encode(CHAT[1]["content"]) == prompt
    assert real or ids.count(tokenizer.bos_token_id) == 1

    _, [(ids, learned)] = encoded(model, [{"prompt": CHAT[:4], "completion": CHAT[4:]}])
    assert (ids, tokenizer.decode(learned)) == (rows[0][0], f"Lost.\n{tokenizer.eos_token}\n")


def test_without_a_template_a_completion_follows_its_prompt_and_ends(tmp_path):
    tokenizer = tf.AutoTokenizer.from_pretrained(make_decoder(tmp_path, template=None))
    _, [(ids, learned)] = encoded(tmp_path, [{"prompt": "Q: card?\nA:", "completion": " lost"}])
    assert (tokenizer.decode(ids), tokenizer.decode(learned)) == ("<s>Q: card?\nA: lost</s>", " lost</s>")
    with pytest.raises(UserError, match=r"row 1, column 'messages': .* has no chat template"):
        encoded(tmp_path, [{"messages": CHAT}])


def test_plain_text_is_cut_into_blocks_of_the_ids_that_it_has_as_a_whole(tmp_path):
    text = (TRAIN.read_text() + "\n\n  Ünïcödé 東京.\n") * 40
    (tmp_path / "book.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    _, rows = encoded(GPT2, tmp_path / "book.txt", max_length=100)
    expected = tf.AutoTokenizer.from_pretrained(GPT2)(text)["input_ids"]
    assert len(text) > 3 << 16
    assert [ids for ids, _ in rows] == [expected[at : at + 100] for at in range(0, len(expected) - 1, 100)]
    assert all(ids[1:] == learned for ids, learned in rows)


def test_rows_that_are_cut_or_left_without_an_answer_are_counted(llama):
    rows = [{"prompt": "~" * a, "completion": "~" * b} for a, b in [(2, 2), (2, 50), (50, 2)]]
    summary = start(llama, rows, task=LANGUAGE, max_length=40)[1].examples.summary
    assert summary.startswith("2 rows")
    assert "2 cut to --max-length 40, 1 left out" in summary
    with pytest.raises(UserError, match="no answer within --max-length 8"):
        start(llama, rows, task=LANGUAGE, max_length=8)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"messages": CHAT}, {"messages": "hello"}], "row 2, column 'messages': expected a list of messages"),
        ([{"messages": [{"role": "user"}]}], "row 1, column 'messages': the field is missing"),
        ([{"messages": [{"role": "asistant", "content": "a"}]}], "the role 'asistant' is none of"),
        ([{"messages": CHAT[:2]}], "no answer to learn from"),
        ([{"instruction": "a", "input": "b", "output": "c"}], "Choose with --prompt-column"),
        ([{"prompt": "a", "completion": " "}], "the field is empty"),
    ],
)
def test_what_cannot_be_learned_from_is_named(llama, rows, message):
    with pytest.raises(UserError, match=message):
        encoded(llama, rows)


@pytest.mark.parametrize(
    "template", ["{{ messages.__class__.__mro__ }}", "{{ messages.append(1) }}", "{{ raise_exception('no system') }}"]
)
def test_a_template_cannot_leave_its_sandbox_and_may_refuse(template):
    with pytest.raises(UserError, match=r"the chat template of it fails on these messages: .*(unsafe|no system)"):
        ChatTemplate(template, {}, "it").render(CHAT, prompting=False)


def test_a_template_may_mark_its_answers():
    marked = TEMPLATE.replace("{{ m.content }}", "{%- generation %}\n\n{{ m.content }}{% endgeneration %}")
    assert len({ChatTemplate(x, {}, "").render(CHAT, prompting=True) for x in (TEMPLATE, marked)}) == 1


ANSWERS = {"my card": "It is lost 東京.", "a parcel": "Soon", "password": "one two three four"}


@pytest.fixture(scope="module")
def taught(llama, tmp_path_factory):
    output, rows = tmp_path_factory.mktemp("taught"), [{"prompt": a, "completion": b} for a, b in ANSWERS.items()]
    metrics = wherry_suites.finetune(
        LANGUAGE, model=llama, train=rows, eval=rows, output=output, max_steps=200, lr=1e-2, precision="fp32"
    )
    assert metrics["perplexity"] < 1.1
    return output


def test_a_model_that_pads_with_its_end_token_learns_to_stop(taught):
    predictor = wherry_suites.load(taught)
    assert predictor.generate(list(ANSWERS)) == list(ANSWERS.values())
    assert predictor.predict(list(ANSWERS)) == [{"completion": text} for text in ANSWERS.values()]
    assert predictor.generate([{"role": "user", "content": "a parcel"}]) == "Soon"
    assert predictor.generate([]) == []


def test_the_loss_of_an_evaluation_is_that_of_transformers(taught):
    theirs, losses = tf.AutoModelForCausalLM.from_pretrained(taught), []
    for ids, learned in encoded(taught, QUESTIONS[:9])[1]:
        logits = theirs(torch.tensor([ids])).logits[0, -len(learned) - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(learned), reduction="none").tolist()
    scores = wherry_suites.load(taught, precision="fp32").evaluate(QUESTIONS[:9])
    assert (scores["loss"], scores["tokens"], scores["rows"]) == (pytest.approx(np.mean(losses)), len(losses), 9)


def test_streaming_gives_whole_characters_and_nothing_of_a_stop_string(taught):
    predictor = wherry_suites.load(taught)
    pieces = list(predictor.generate_stream("my card"))
    assert "".join(pieces) == ANSWERS["my card"]
    assert "東" in pieces
    for stop, expected in [("o th", "one tw"), (["four", "two!"], "one two three "), ("fourth", "one two three four")]:
        assert "".join(predictor.generate_stream("password", stop=stop)) == expected
    assert predictor.generate("password", max_new_tokens=0) == ""


def test_generation_ends_at_the_models_last_position(llama):
    predictor = wherry_suites.load(llama)
    predictor.task.ends.clear()
    short, long = (predictor.generate("~" * 120, chat=False, max_new_tokens=count) for count in (7, 10**12))
    assert short == long
    with pytest.raises(UserError, match="the prompt has 128 tokens"):
        predictor.generate("~" * 127, chat=False)


@pytest.mark.parametrize(("k", "p"), [(None, 1.0), (5, 1.0), (None, 0.7), (20, 0.5), (1000, 1e-9)])
def test_the_chances_are_those_of_transformers(k, p):
    logits = torch.randn(1, 100, generator=torch.Generator().manual_seed(0)) * 2
    warpers = tf.LogitsProcessorList(
        [tf.TemperatureLogitsWarper(0.7), tf.TopKLogitsWarper(k or 100), tf.TopPLogitsWarper(p)]
    )
    chances = Sampling(temperature=0.7, top_k=k, top_p=p).chances(logits[0].numpy())
    np.testing.assert_allclose(chances, warpers(None, logits).softmax(1)[0], 1e-5)


def test_sampling_repeats_with_a_seed_and_differs_between_rows(llama):
    predictor = wherry_suites.load(llama)
    first, again, other = (
        predictor.generate(["hi"] * 2, temperature=1, seed=seed, max_new_tokens=9) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first[0] != first[1]
    assert predictor.generate("hi", temperature=5, top_k=1, max_new_tokens=9) == predictor.generate(
        "hi", max_new_tokens=9
    )


def test_the_command_prints_the_new_text(taught, tiny):
    command = [*WHERRY, "generate", taught, "--prompt", "password"]
    assert run([*command, "--stop", " three", "--stop", "x"]).stdout == "one two\n"
    assert "need a --temperature" in run([*command, "--top-k", 3], 1).stderr
