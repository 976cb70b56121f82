"""Models and data for the suites' tests."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image

from wherry_suites.job import Job
from wherry_suites.tasks import task_named
from wherry_suites.training.trainer import Trainer

TASK = "text-classification"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
GPT2 = "distilbert/distilgpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, VECTORS, LANGUAGE, IMAGES = "token-classification", "embedding", "causal-lm", "image-classification"
TICKETS = Path(__file__).parents[2] / "examples" / "tickets"
TRAIN, TEST = TICKETS / "train.csv", TICKETS / "test.csv"
WHERRY = [sys.executable, "-m", "wherry"]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def make_tiny(folder, kind=transformers.BertModel, **options):
    words = sorted(set(re.findall(r"\w+|\S", TRAIN.read_text().lower())))
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=128, initializer_range=0.1, **sizes | options
    )
    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    return folder


TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


def save_random(folder, kind, **options):
    """With no weight left at 0 or 1, where a mix-up would not show."""
    torch.manual_seed(0)
    model = kind(kind.config_class(**options))
    with torch.no_grad():
        for tensor in (*model.parameters(), *(x for name, x in model.named_buffers() if "running" in name)):
            tensor += 0.05 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return folder


def make_decoder(folder, kind=transformers.LlamaForCausalLM, template=TEMPLATE, **options):
    """Its tokenizer adds <s> to a text, as its template does, and pads with </s>."""
    bytewise = tokenizers.ByteLevelBPETokenizer()
    bytewise.train([str(TRAIN)], 400, special_tokens=["<s>", "</s>"], show_progress=False)
    bytewise.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise._tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=template,
    ).save_pretrained(folder)
    usual = SIZES | {"vocab_size": 400, "max_position_embeddings": 128, "bos_token_id": 0, "eos_token_id": 1}
    if kind is transformers.GPT2LMHeadModel:
        del usual["intermediate_size"]
    else:
        usual["num_key_value_heads"] = 2
    return save_random(folder, kind, **usual | options)


def make_vision(folder, kind=transformers.ViTModel, **options):
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    if kind.config_class is transformers.ResNetConfig:
        usual = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
    else:
        usual = SIZES | {"image_size": 32, "patch_size": 8}
    return save_random(folder, kind, **usual | options)


def make_pictures(folder, each=6):
    """Class folders of smooth noise, tinted by class."""
    random = np.random.default_rng(0)
    for channel, label in enumerate(["red", "green", "blue"]):
        (folder / label).mkdir(parents=True)
        for number in range(each):
            coarse = random.integers(0, 130, (6, 6, 3)) + 120 * (np.arange(3) == channel)
            picture = Image.fromarray(coarse.astype(np.uint8)).resize(random.integers(40, 300, 2).tolist())
            picture.save(folder / label / f"{number}.{'png' if number % 2 else 'jpg'}")
    return folder


KINDS = "labels sets numbers tags pairs triplets scores blocks chat vit resnet".split()  # of the fixture `jobs`
ROWS = read_rows(TRAIN)
QUESTIONS = [{"prompt": row["text"], "completion": f"That is for {row['category']}."} for row in ROWS]
PAIRS = [{"anchor": row["text"], "positive": row["category"]} for row in ROWS]
TAGGED = [
    {"tokens": words, "tags": ["B-thing" if before == "my" else "O" for before in ["", *words[:-1]]]}
    for words in (row["text"].lower().split() for row in ROWS)
]


def start(model, train=TRAIN, precision="fp32", task=TASK, device="cpu", **options):
    """The task and trainer of a job, before its first step."""
    job = Job(task=task, model=model, train=train, output="", precision=precision, device=device, **options)
    started, examples, _ = task_named(task).begin(job)
    return started, Trainer(started, examples, job, started.hardware)


def gradient_of(trainer, rows):
    trainer.model.train().zero_grad()
    return trainer.mean_loss(np.array(rows)), [parameter.grad for parameter in trainer.parameters]


def finetune_command(model, output, *options, train=TRAIN, task=TASK):
    return [
        *WHERRY,
        "finetune",
        task,
        "--model",
        str(model),
        "--train",
        str(train),
        "--output",
        str(output),
        *map(str, options),
    ]


def run(command, expected=0, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert finished.returncode == expected, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished
