"""ResNets in PyTorch, with the names of torchvision's and timm's files."""

from collections import OrderedDict

from torch import nn, relu

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet50": (3, 4, 6, 3)}


class Unit(nn.Module):
    def __init__(self, inputs, convolutions):
        """Each convolution is (outputs, size, stride)."""
        super().__init__()
        self.depth, channels = len(convolutions), inputs
        for number, (outputs, size, stride) in enumerate(convolutions, 1):
            self.add_module(
                f"conv{number}", nn.Conv2d(channels, outputs, size, stride, size // 2, bias=False)
            )
            self.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
            channels = outputs
        stride = max(each[2] for each in convolutions)
        self.downsample = nn.Identity()
        if stride > 1 or channels != inputs:
            projection = nn.Conv2d(inputs, channels, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(channels))

    def forward(self, x):
        y = self.bn1(self.conv1(x))
        for number in range(2, self.depth + 1):
            y = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(relu(y)))
        return relu(y + self.downsample(x))


def resnet(name, classes=1000):
    parts = OrderedDict(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64))
    parts.update(relu=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1))
    channels = 64
    for stage, depth in enumerate(DEPTHS[name]):
        width, units = 64 << stage, []
        for index in range(depth):
            stride = 2 if stage and not index else 1
            basic = [(width, 3, stride), (width, 3, 1)]
            bottleneck = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            convolutions = bottleneck if name == "resnet50" else basic
            units.append(Unit(channels, convolutions))
            channels = convolutions[-1][0]
        parts[f"layer{stage + 1}"] = nn.Sequential(*units)
    parts.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, classes))
    return nn.Sequential(parts)


def normalized(pixels):
    """From (batch, height, width, 3), between 0 and 255."""
    x = pixels.float() / 255
    return ((x - x.new_tensor(MEAN)) / x.new_tensor(STD)).permute(0, 3, 1, 2)
