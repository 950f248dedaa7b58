# A CNN whose sizes fill no tile evenly, to show that speed does not depend on round numbers.
#   cltrain bench configs/bench/awkward.yaml
name: bench-awkward
data:
  source:
    random: {shape: [45, 37, 3], classes: 10, samples: 1000}
  batch_size: 50
  validation: 0
  transforms: []
blocks:
  stage:
    params: {filters: 24}
    layers:
      - conv2d: {filters: $filters, kernel_size: 5, padding: same, use_bias: false}
      - batch_norm
      - relu
model:
  - stage: 24
  - max_pool: 2
  - stage: 40
  - max_pool: 2
  - stage: 72
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
