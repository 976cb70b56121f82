"""A variational autoencoder."""

import sample_data

import wherry as torch
import wherry.nn.functional as F
from wherry import nn
from wherry.utils.data import DataLoader, TensorDataset

PIXELS, HIDDEN, LATENT = 28 * 28, 400, 20


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT))
        self.decoder = nn.Sequential(nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, PIXELS), nn.Sigmoid())

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean)
        return self.decoder(z).view_as(x), mean, log_variance


def train(model):
    """Yields the loss of each step."""
    loader = DataLoader(TensorDataset(torch.from_numpy(sample_data.shapes(4096, 28)[0])), batch_size=128, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(20):
        for (images,) in loader:
            drawn, mean, log_variance = model(images)
            divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
            loss = (F.binary_cross_entropy(drawn, images, reduction="sum") + divergence) / len(images)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(Model())):
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.1f}")
