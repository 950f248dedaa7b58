# MobileNetV2 (Sandler et al., 2018), with fewer stages and strides for 28 x 28 images.
# It shows how to nest blocks. The stock block `mobilenet_v2` is the full-size network.
#   cltrain fit configs/mobilenet_v2.yaml
data:
  source: fashion_mnist_sample
  batch_size: 64
blocks:
  conv_bn:
    params: {filters: null, kernel_size: 1, strides: 1}
    layers:
      - conv2d: {filters: $filters, kernel_size: $kernel_size, strides: $strides, padding: same, use_bias: false}
      - batch_norm
  inverted_residual:
    params: {filters: null, strides: 1, expand: 6}
    layers:
      - residual:
          shortcut: if_same
          layers:
            - conv_bn: $expand * $channels
            - relu6
            - depthwise_conv2d: {kernel_size: 3, strides: $strides, padding: same, use_bias: false}
            - batch_norm
            - relu6
            - conv_bn: $filters
model:
  - conv_bn: {filters: 16, kernel_size: 3, strides: 2}    # 14 x 14
  - relu6
  - inverted_residual: {filters: 16, expand: 1}
  - inverted_residual: {filters: 24, strides: 2}          # 7 x 7
  - inverted_residual: {filters: 24}
  - inverted_residual: {filters: 32, strides: 2}          # 4 x 4
  - inverted_residual: {filters: 32, repeat: 2}
  - conv_bn: 128
  - relu6
  - global_avg_pool
  - dropout: 0.2
  - dense: $outputs
optimizer:
  adamw: {lr: 5e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 6
