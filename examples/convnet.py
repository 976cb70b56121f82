"""A convolutional classifier."""

import sample_data

import wherry as torch
import wherry.nn.functional as F
from wherry import nn
from wherry.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
        )
        self.second = nn.Sequential(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        x = self.first(x)
        out = self.second(x)
        out += x
        return F.max_pool2d(F.relu(out), 2)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(Block(1, 16), Block(16, 32), Block(32, 64))
        self.dropout = nn.Dropout(0.25)
        self.classifier = nn.Linear(64 * 4 * 4, len(sample_data.SHAPES))

    def forward(self, x):
        x = self.features(x)
        return self.classifier(self.dropout(x.view(x.size(0), -1)))


def train(model):
    """Yields the loss of each step."""
    images, labels = map(torch.from_numpy, sample_data.shapes(2048))
    loader = DataLoader(TensorDataset(images, labels), batch_size=64, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
    criterion = nn.CrossEntropyLoss()
    for _ in range(4):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = criterion(model(inputs), targets)
            loss.backward()
            optimizer.step()
            yield loss.item()
        scheduler.step()


if __name__ == "__main__":
    model = Model()
    for step, loss in enumerate(train(model)):
        if step % 16 == 0:
            print(f"step {step}: loss {loss:.3f}")
    images, labels = map(torch.from_numpy, sample_data.shapes(500))
    model.eval()
    with torch.no_grad():
        print(f"accuracy {(model(images).argmax(1) == labels).float().mean():.1%}")
