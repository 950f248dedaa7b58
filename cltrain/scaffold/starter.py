"""The config for someone who has no data yet."""

from cltrain.scaffold.base import Proposal

STARTER = Proposal(
    """\
data:
  source: fashion_mnist_sample    # comes with cltrain; for your own data, run `cltrain init DATA`
  task: classification
  batch_size: 128
  validation: 0.1                 # the share that is held out to choose the best epoch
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
  - dense: $outputs               # a score for each class
optimizer:
  adamw: {lr: 2e-3, weight_decay: 0.01}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 8
""",
    ["No data was given, so this config trains on the sample of Fashion-MNIST that comes with cltrain."],
)
