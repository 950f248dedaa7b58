# ResNet-18 for 32x32 images. Its speed is limited by its convolutions.
#   cltrain bench configs/bench/resnet18.yaml
name: bench-resnet18
data:
  source:
    random: {shape: [32, 32, 3], classes: 10, samples: 1024}
  batch_size: 128
  validation: 0
  transforms: []
blocks:
  basic:
    params: {filters: 64, strides: 1}
    layers:
      - residual:
          - conv2d: {filters: $filters, kernel_size: 3, strides: $strides, padding: 1, use_bias: false}
          - batch_norm
          - relu
          - conv2d: {filters: $filters, kernel_size: 3, padding: 1, use_bias: false}
          - batch_norm
      - relu
model:
  - conv2d: {filters: 64, kernel_size: 3, padding: 1, use_bias: false}
  - batch_norm
  - relu
  - basic: {filters: 64, repeat: 2}
  - basic: {filters: 128, strides: 2}
  - basic: 128
  - basic: {filters: 256, strides: 2}
  - basic: 256
  - basic: {filters: 512, strides: 2}
  - basic: 512
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
