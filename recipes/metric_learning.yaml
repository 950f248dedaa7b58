# Learns embeddings of Fashion-MNIST in which an image's nearest neighbour is of the same class.
#   cltrain fit recipes/metric_learning.yaml && cltrain eval
# Measured on Fashion-MNIST: test Recall@1 92.3% (raw pixels 80.9%).
# Training took 8.7 s on NVIDIA H200, in bf16.
data:
  source: fashion_mnist
  batch_size: 256                 # with many classes, add `sampler: pk`, so that each batch holds pairs
  validation: 0.05
  augment:
    - random_crop: 2
    - random_flip
blocks:
  stage:
    params: {filters: null}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
      - batch_norm
      - relu
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
      - batch_norm
      - relu
model:
  - stage: 32
  - max_pool: 2
  - stage: 64
  - max_pool: 2
  - stage: 128
  - global_avg_pool
  - dense: 64
  - l2_normalize
loss:
  info_nce: {temperature: 0.1}
metrics:
  - recall_at_k: 1
  - recall_at_k: 5
optimizer:
  adamw: {lr: 3e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 15
  monitor: val_recall_at_1
