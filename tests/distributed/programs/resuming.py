"""Trains with a checkpoint after each step. On two ranks it stops half way, and waits to lose one."""

import json
import sys
import time
from pathlib import Path

import wherry as wy
import wherry_distributed as dist

wy.manual_seed(0)
x, y = wy.randn(8, 4), wy.randn(8, 3)
model = dist.shard(wy.nn.Sequential(wy.nn.Linear(4, 5), wy.nn.Tanh(), wy.nn.Linear(5, 3)))
optimizer, path = wy.optim.AdamW(model.parameters(), 0.05), sys.argv[1]
history = dist.load(path, model, optimizer) if dist.is_saved(path) else {"losses": [], "ranks": []}
for step in range(len(history["losses"]), 6):
    if step == 3 and dist.world_size() == 2:
        Path(f"{path}.waiting").touch()
        time.sleep(600)
    loss = (model(x) - y).chunk(dist.world_size())[dist.rank()].square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    history["losses"].append(dist.all_reduce(loss.detach(), "mean").item())
    history["ranks"].append(dist.world_size())
    dist.save(path, model, optimizer, **history)
print(json.dumps(history | {"folder": str(Path.cwd())}))
