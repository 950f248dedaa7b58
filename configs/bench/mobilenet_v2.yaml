# MobileNetV2 for 224x224 images. Its depthwise and 1x1 convolutions are limited by memory bandwidth.
#   cltrain bench configs/bench/mobilenet_v2.yaml
name: bench-mobilenet_v2
data:
  source:
    random: {shape: [224, 224, 3], classes: 1000, samples: 64}
  batch_size: 64
  validation: 0
  transforms: []
model:
  - mobilenet_v2
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
