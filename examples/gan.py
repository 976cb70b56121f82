"""A Wasserstein GAN with a gradient penalty."""

import sample_data

import wherry as torch
from wherry import nn

LATENT, BATCH, CRITIC_STEPS = 64, 32, 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = nn.Sequential(
            nn.Linear(LATENT, 64 * 4 * 4), nn.Unflatten(1, (64, 4, 4)), nn.ReLU(),
            nn.ConvTranspose2d(64, 32, 4, 2, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU(),
            nn.ConvTranspose2d(32, 16, 4, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(),
            nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Sigmoid(),
        )  # fmt: skip
        self.critic = nn.Sequential(
            nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 4, 2, 1), nn.LeakyReLU(0.2),
            nn.Conv2d(32, 64, 4, 2, 1), nn.LeakyReLU(0.2),
            nn.Flatten(), nn.Linear(64 * 4 * 4, 1, bias=False),
        )  # fmt: skip


def gradient_penalty(critic, real, fake):
    share = torch.rand(len(real), 1, 1, 1)
    between = (share * real + (1 - share) * fake).requires_grad_(True)
    scores = critic(between)
    (slopes,) = torch.autograd.grad(scores, between, grad_outputs=torch.ones_like(scores), create_graph=True)
    return ((slopes.view(len(real), -1).norm(2, dim=1) - 1) ** 2).mean()


def train(model, steps=300):
    """Yields the critic's loss at each step of the generator."""
    images = torch.from_numpy(sample_data.shapes(2048)[0])
    generator, critic = model.generator, model.critic
    for_generator = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.9))
    for_critic = torch.optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.9))
    for _ in range(steps):
        for _ in range(CRITIC_STEPS):
            real = images[torch.randint(len(images), (BATCH,))]
            with torch.no_grad():
                fake = generator(torch.randn(BATCH, LATENT))
            loss = critic(fake).mean() - critic(real).mean() + 10 * gradient_penalty(critic, real, fake)
            for_critic.zero_grad()
            loss.backward()
            for_critic.step()
        for_generator.zero_grad()
        (-critic(generator(torch.randn(BATCH, LATENT))).mean()).backward()
        for_generator.step()
        yield loss.item()


if __name__ == "__main__":
    for step, loss in enumerate(train(Model())):
        if step % 50 == 0:
            print(f"step {step}: critic loss {loss:.3f}")
