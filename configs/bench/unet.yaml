# A U-Net for segmentation, with 64 to 1,024 channels.
#   cltrain bench configs/bench/unet.yaml
name: bench-unet
data:
  source:
    random: {shape: [128, 128, 3], classes: 10, samples: 64, masks: true}
  batch_size: 32
  validation: 0
  transforms: []
blocks:
  convs:
    params: {filters: null}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: 1, use_bias: false}
      - batch_norm
      - relu
      - conv2d: {filters: $filters, kernel_size: 3, padding: 1, use_bias: false}
      - batch_norm
      - relu
  up:
    params: {skip: null}
    layers:
      - conv2d_transpose: {filters: $channels / 2, kernel_size: 2, strides: 2}
      - concat: $skip
      - convs: $channels / 2
model:
  - convs: {filters: 64, name: full}
  - max_pool: 2
  - convs: {filters: 128, name: half}
  - max_pool: 2
  - convs: {filters: 256, name: quarter}
  - max_pool: 2
  - convs: {filters: 512, name: eighth}
  - max_pool: 2
  - convs: 1024
  - up: eighth
  - up: quarter
  - up: half
  - up: full
  - conv2d: {filters: $outputs, kernel_size: 1}
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
