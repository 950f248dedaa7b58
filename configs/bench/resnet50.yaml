# ResNet-50 for 224x224 images, with the stride in its 3x3 convolutions.
#   cltrain bench configs/bench/resnet50.yaml
name: bench-resnet50
data:
  source:
    random: {shape: [224, 224, 3], classes: 1000, samples: 64}
  batch_size: 64
  validation: 0
  transforms: []
blocks:
  conv_bn:
    params: {filters: null, kernel_size: 1, strides: 1}
    layers:
      - conv2d: {filters: $filters, kernel_size: $kernel_size, strides: $strides, padding: $kernel_size // 2, use_bias: false}
      - batch_norm
  bottleneck:
    params: {filters: null, strides: 1}
    layers:
      - residual:
          - conv_bn: $filters
          - relu
          - conv_bn: {filters: $filters, kernel_size: 3, strides: $strides}
          - relu
          - conv_bn: 4 * $filters
      - relu
model:
  - conv_bn: {filters: 64, kernel_size: 7, strides: 2}
  - relu
  - max_pool: {pool_size: 3, strides: 2, padding: 1}
  - bottleneck: {filters: 64, repeat: 3}
  - bottleneck: {filters: 128, strides: 2}
  - bottleneck: {filters: 128, repeat: 3}
  - bottleneck: {filters: 256, strides: 2}
  - bottleneck: {filters: 256, repeat: 5}
  - bottleneck: {filters: 512, strides: 2}
  - bottleneck: {filters: 512, repeat: 2}
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
