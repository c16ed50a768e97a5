"""A new network: a residual block in each of SAC's networks. Run `jamlab sweep new_network.yaml` in this folder."""

from torch import nn

from jamlab.algorithms import SACModule


class Residual(nn.Module):
    def __init__(self, inputs, width, outputs):
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, inputs):
        features = self.first(inputs)
        return self.last(features + self.block(features))


class ResidualModule(SACModule):
    def make_network(self, inputs, outputs, values):
        return Residual(inputs, self.model_config["hidden"][0], outputs)
