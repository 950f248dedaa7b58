# A small convolutional network, and the place to start.
data:
  source: fashion_mnist_sample
  batch_size: 128
  validation: 0.1
  transforms: [to_float, normalize]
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
  # In so short a run, small initial weights learn more than the default, glorot_uniform.
  - dense: {units: 128, activation: relu, kernel_initializer: {normal: 0.01}}
  - dense: {units: $outputs, kernel_initializer: {normal: 0.05}}
loss: cross_entropy
optimizer:
  adamw: {lr: 2e-3, weight_decay: 0.01}
scheduler:
  cosine: {warmup_epochs: 1}
amp: auto
train:
  epochs: 8
