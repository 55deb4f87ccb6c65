"""One process that trains on a GPU. The argument names what goes wrong."""

import sys
import threading

import torch
from torch import nn


def make_model():
    layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    return nn.Sequential(*layers).cuda()


def make_loader(size, classes=10):
    data = torch.utils.data.TensorDataset(torch.rand(size, 3, 32, 32), torch.arange(size) % classes)
    return torch.utils.data.DataLoader(data, batch_size=16, num_workers=2, pin_memory=True)


def train(model, batches):
    optimizer = torch.optim.AdamW(model.parameters())
    for images, labels in batches:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.cuda(non_blocking=True))
        loss.backward()
        optimizer.step()
    return loss.item()


def compiled():
    print(train(torch.compile(make_model(), mode="reduce-overhead"), make_loader(3200)))


def bad_label():
    train(make_model(), make_loader(640, classes=11))


def out_of_memory():
    torch.empty(1 << 40, device="cuda")


def full_queue():
    model = make_model()
    batch = torch.rand(16, 3, 32, 32).cuda(), torch.zeros(16, dtype=torch.long).cuda()
    train(model, [batch] * 3)
    torch.cuda._sleep(2**60)
    train(model, [batch] * 1000)


def changed_in_place():
    weights = torch.ones(4, device="cuda", requires_grad=True)
    weights.exp().add_(1).sum().backward()


def lock_taken_twice():
    batches = iter(make_loader(640))
    train(make_model(), [next(batches)])
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


globals()[sys.argv[1]]()
