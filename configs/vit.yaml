# cltrain fit configs/vit.yaml
# A small vision transformer (Dosovitskiy et al., 2021) on 16 patches of 7 x 7 pixels.
data:
  source: fashion_mnist_sample
  batch_size: 64
model:
  - conv2d: {filters: 64, kernel_size: 7, strides: 7}     # A vector for each patch.
  - reshape: [-1, $channels]
  - class_token
  - position_embedding
  - transformer_encoder:
      num_heads: 4
      intermediate_dim: 128
      activation: gelu
      normalize_first: true
      drop_path: 0.1
      repeat: 3
  - take: 0
  - layer_norm
  - dense: $outputs
optimizer:
  adamw: {lr: 2e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 8
