# A U-Net that learns to reconstruct its input. For segmentation, end it with `filters: $outputs`.
# It shows how to write blocks and skip connections. The stock block `unet` is a deeper U-Net.
#   cltrain fit configs/unet.yaml
data:
  source: fashion_mnist_sample
  batch_size: 64
  transforms: [to_float]
  target: input
blocks:
  convs:
    params: {filters: 8}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
      - batch_norm
      - relu
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
      - batch_norm
      - relu
  up:
    params: {skip: null}
    layers:
      - conv2d_transpose: {filters: $channels / 2, kernel_size: 2, strides: 2}
      - concat: $skip
      - convs: $channels / 2
model:
  - convs: {filters: 8, name: fine}       # 28 x 28
  - max_pool: 2
  - convs: {filters: 16, name: middle}    # 14 x 14
  - max_pool: 2
  - convs: 32                             # 7 x 7
  - up: middle
  - up: fine
  - conv2d: {filters: 1, kernel_size: 1}
loss: mse
optimizer:
  adamw: {lr: 5e-3}
scheduler: cosine
train:
  epochs: 3
