"""A small GPT on characters."""

import sample_data

import wherry as torch
import wherry.nn.functional as F
from wherry import nn

VOCABULARY, CONTEXT, WIDTH, HEADS, BATCH = 128, 64, 128, 4, 12


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.dropout = 0.1

    def forward(self, x):
        batch, length, _ = x.size()
        q, k, v = (part.view(batch, length, HEADS, -1).transpose(1, 2) for part in self.qkv(x).split(WIDTH, dim=2))
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout if self.training else 0, is_causal=True)
        return self.projection(y.transpose(1, 2).contiguous().view(batch, length, WIDTH))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), Attention(), nn.Dropout(0.1))
        self.think = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(0.1)
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.think(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, ids):
        return self.head(self.blocks(self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))))

    @torch.no_grad()
    def generate(self, ids, count, top_k=10):
        for _ in range(count):
            logits = self(ids[:, -CONTEXT:])[:, -1, :]
            logits[logits < torch.topk(logits, top_k).values[:, [-1]]] = -float("inf")
            ids = torch.cat((ids, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
        return ids


def train(model, steps=600):
    """Yields the loss of each step."""
    text = torch.from_numpy(sample_data.text())
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, betas=(0.9, 0.95), weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, steps, pct_start=0.1, cycle_momentum=False)
    for _ in range(steps):
        rows = torch.stack(
            [text[start : start + CONTEXT + 1] for start in torch.randint(len(text) - CONTEXT, (BATCH,))]
        )
        loss = F.cross_entropy(model(rows[:, :-1]).view(-1, VOCABULARY), rows[:, 1:].reshape(-1))
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        yield loss.item()


if __name__ == "__main__":
    model = Model()
    for step, loss in enumerate(train(model)):
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")
    print(bytes(model.eval().generate(torch.tensor([list(b"The ")]), 200)[0].tolist()).decode())
