# ResNet-50 for 224x224 images, with the stride in its 3x3 convolutions.
#   cltrain bench configs/bench/resnet50.yaml
name: bench-resnet50
data:
  source:
    random: {shape: [224, 224, 3], classes: 1000, samples: 64}
  batch_size: 64
  validation: 0
  transforms: []
model:
  - resnet50
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
