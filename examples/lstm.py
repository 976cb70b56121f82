"""A character-level LSTM language model, trained by truncated backpropagation through time."""

import sample_data

import wherry as torch
import wherry.nn.functional as F
from wherry import nn

VOCABULARY, BATCH, STEPS = 128, 32, 35


class Model(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.dropout = nn.Dropout(0.2)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.2)
        self.decoder = nn.Linear(width, VOCABULARY)
        self.decoder.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def forward(self, ids, state):
        output, state = self.lstm(self.dropout(self.embedding(ids)), state)
        return self.decoder(self.dropout(output)), state


def train(model):
    """Yields the loss of each step."""
    text = torch.from_numpy(sample_data.text())
    columns = text[: len(text) // BATCH * BATCH].view(BATCH, -1).t().contiguous()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    state = None
    for start in range(0, len(columns) - STEPS, STEPS):
        logits, state = model(columns[start : start + STEPS], state)
        state = tuple(part.detach() for part in state)
        loss = F.cross_entropy(logits.view(-1, VOCABULARY), columns[start + 1 : start + STEPS + 1].view(-1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(Model())):
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3f}")
