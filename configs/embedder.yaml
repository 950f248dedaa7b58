# Learns a unit-norm embedding for each image, so that images of one class lie close together.
#   cltrain fit configs/embedder.yaml
#   cltrain predict runs/embedder-1 new.npy --gallery known.npy --top 3
data:
  source: fashion_mnist_sample
  batch_size: 64
blocks:
  stage:
    params: {filters: 16}
    layers:
      - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
      - batch_norm
      - relu
      - max_pool: 2
model:
  - stage: {filters: 16}
  - stage: {filters: 32}
  - flatten
  - dense: 32
  - l2_normalize
loss:
  triplet: {margin: 0.2, mining: batch_all}
metrics:
  - recall_at_k: 1
  - recall_at_k: 5
optimizer:
  adamw: {lr: 2e-3}
scheduler: cosine
train:
  epochs: 5
  monitor: val_recall_at_1
