# A multilayer perceptron that trains in seconds on any device.
#   cltrain fit configs/mlp.yaml
data:
  source: fashion_mnist_sample
model:
  - flatten
  - dense: {units: 256, activation: relu}
  - dropout: 0.2
  - dense: {units: 128, activation: relu}
  - dense: $outputs
scheduler: cosine
train:
  epochs: 10
