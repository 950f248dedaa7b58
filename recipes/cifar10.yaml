# Classifies CIFAR-10's photos with a ResNet-9.
#   cltrain fit recipes/cifar10.yaml && cltrain eval
# Measured on a lossy JPEG copy of CIFAR-10: test accuracy 90.8%.
# Training took 9.8 s on NVIDIA H200, in bf16.
data:
  source: cifar10                 # or {image_folder: FOLDER}, for small photos of your own
  batch_size: 512
  validation: 0                   # trains on all 50,000; `eval` uses the test split
  augment:
    - random_crop: 4
    - random_flip
    - cutout: {size: 8, fill: 120}
blocks:
  conv:
    params: {filters: null}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
      - batch_norm
      - relu
model:
  - conv: 64
  - conv: 128
  - max_pool: 2
  - residual: [conv: 128, conv: 128]
  - conv: 256
  - max_pool: 2
  - conv: 512
  - max_pool: 2
  - residual: [conv: 512, conv: 512]
  - global_avg_pool
  - dense: $outputs
loss:
  cross_entropy: {label_smoothing: 0.1}
optimizer:
  sgd: {lr: 0.4, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
scheduler:
  cosine: {warmup_epochs: 4}
train:
  epochs: 36
