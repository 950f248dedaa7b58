# MobileNetV2 for 224x224 images: depthwise and 1x1 convolutions, bound by memory traffic.
#   cltrain bench configs/bench/mobilenet_v2.yaml
name: bench-mobilenet_v2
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
  depthwise:
    params: {strides: 1}
    layers:
      - depthwise_conv2d: {kernel_size: 3, strides: $strides, padding: 1, use_bias: false}
      - batch_norm
      - relu6
  inverted_residual:
    params: {filters: null, strides: 1}
    layers:
      - residual:
          shortcut: if_same
          layers:
            - conv_bn: 6 * $channels
            - relu6
            - depthwise: $strides
            - conv_bn: $filters
model:
  - conv_bn: {filters: 32, kernel_size: 3, strides: 2}
  - relu6
  - depthwise
  - conv_bn: 16
  - inverted_residual: {filters: 24, strides: 2}
  - inverted_residual: 24
  - inverted_residual: {filters: 32, strides: 2}
  - inverted_residual: {filters: 32, repeat: 2}
  - inverted_residual: {filters: 64, strides: 2}
  - inverted_residual: {filters: 64, repeat: 3}
  - inverted_residual: {filters: 96, repeat: 3}
  - inverted_residual: {filters: 160, strides: 2}
  - inverted_residual: {filters: 160, repeat: 2}
  - inverted_residual: 320
  - conv_bn: 1280
  - relu6
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
