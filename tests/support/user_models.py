"""Modules and losses as a user would write them."""

import torch
from torch import nn

HERE = __file__


def normalised(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.3), nn.Linear(6, outputs))


def plain(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 6), nn.Tanh(), nn.Linear(6, outputs))


def partly_frozen(inputs, outputs):
    module = plain(inputs, outputs)
    module[0].requires_grad_(False)
    return module


def convolutional(channels, outputs):
    body = nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(4, outputs))


def too_wide(inputs, outputs):
    return nn.Linear(inputs, outputs + 1)


def no_module(inputs, outputs):
    return [inputs, outputs]


def mean_focal_loss(outputs, labels):
    losses = torch.nn.functional.cross_entropy(outputs, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()
