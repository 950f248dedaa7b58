# The network of configs/cnn.yaml. Its speed is limited by memory bandwidth.
#   cltrain bench configs/bench/cnn.yaml
name: bench-cnn
data:
  source:
    random: {shape: [28, 28, 1], classes: 10, samples: 1024}
  batch_size: 128
  validation: 0
  transforms: []
model:
  - conv2d: {filters: 32, kernel_size: 3, padding: same, use_bias: false}
  - batch_norm
  - relu
  - max_pool: 2
  - conv2d: {filters: 64, kernel_size: 3, padding: same, use_bias: false}
  - batch_norm
  - relu
  - max_pool: 2
  - flatten
  - dense: {units: 128, activation: relu}
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
