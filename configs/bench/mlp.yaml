# A small multilayer perceptron. Its speed is limited by kernel launches.
#   cltrain bench configs/bench/mlp.yaml
name: bench-mlp
data:
  source:
    random: {shape: [784], classes: 10, samples: 1024}
  batch_size: 128
  validation: 0
  transforms: []
model:
  - dense: {units: 512, activation: relu}
  - dense: {units: 256, activation: relu}
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
