# Classifies Fashion-MNIST's clothes with a ResNet-9.
#   cltrain fit recipes/fashion_mnist.yaml && cltrain eval
# Measured on Fashion-MNIST: test accuracy 95.5%.
# Training took 14.1 s on NVIDIA H200, in bf16.
data:
  source: fashion_mnist
  batch_size: 512
  validation: 0                   # trains on all 60,000; `eval` uses the test split
  augment:
    - random_crop: 2
    - random_flip
    - random_erasing: {scale: [0.02, 0.25], fill: 73}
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
  epochs: 50
