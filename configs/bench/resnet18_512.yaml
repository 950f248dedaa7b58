# ResNet-18 for 32x32 images, with a batch large enough to fill any GPU.
#   cltrain bench configs/bench/resnet18_512.yaml
extends: resnet18.yaml
name: bench-resnet18_512
data:
  batch_size: 512
