# Classifies CIFAR-10's photos after 200 steps, by the method of Keller Jordan's airbench.
#   cltrain fit recipes/cifar10_fast.yaml && cltrain eval --tta --amp auto
# Measured on a lossy JPEG copy of CIFAR-10: test accuracy 90.6%, with --tta.
data:
  source: cifar10                 # or {image_folder: FOLDER}, for small photos of your own
  batch_size: 2000
  validation: 0                   # trains on all 50,000; `eval` uses the test split
  augment:
    - random_flip: {alternate: true}
    - random_crop: {padding: 2, fill: reflect}
blocks:
  conv:
    params: {filters: null}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false, kernel_initializer: dirac}
  norm:
    - batch_norm: {momentum: 0.6, scale: false}
    - gelu
  stage:
    params: {filters: null}
    layers: [conv: $filters, max_pool: 2, norm, conv: $filters, norm]
model:
  - whitening: {kernel_size: 2, padding: same, activation: gelu}
  - stage: 64
  - stage: 256
  - stage: 256
  - global_max_pool
  - dense: {units: $outputs, use_bias: false, kernel_initializer: {normal: 0.004}, name: head}
loss:
  cross_entropy: {label_smoothing: 0.2}
optimizer:
  muon:
    lr: 0.24
    momentum: 0.6
    weight_decay: 0
    ns_steps: 3
    normalize_weights: true
    others:                       # each step shrinks these weights by lr * weight_decay, which is 0.4%
      sgd: {lr: 106, momentum: 0.85, nesterov: true, weight_decay: 3.8e-5}
    groups:
      head: {lr: 0.02, weight_decay: 0.2}
scheduler: linear
train:
  epochs: 8
