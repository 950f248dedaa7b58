# VGG-11's convolutions for 96x96 images, with biases and no batch norm.
# This model is held out, so do not tune kernels on it.
#   cltrain bench configs/bench/held_out/vgg.yaml
name: bench-vgg
data:
  source:
    random: {shape: [96, 96, 3], classes: 100, samples: 192}
  batch_size: 96
  validation: 0
  transforms: []
blocks:
  stage:
    params: {filters: null, depth: 1}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: 1, activation: relu, repeat: $depth}
      - max_pool: 2
model:
  - stage: 64
  - stage: 128
  - stage: {filters: 256, depth: 2}
  - stage: {filters: 512, depth: 2}
  - stage: {filters: 512, depth: 2}
  - flatten
  - dense: {units: 2048, activation: relu, repeat: 2}
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
