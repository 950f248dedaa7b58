# ResNet-34 for 160x160 images.
# This model is held out, so do not tune kernels on it.
#   cltrain bench configs/bench/held_out/resnet34.yaml
name: bench-resnet34
data:
  source:
    random: {shape: [160, 160, 3], classes: 1000, samples: 96}
  batch_size: 48
  validation: 0
  transforms: []
model:
  - resnet34
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
