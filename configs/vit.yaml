# A small vision transformer (Dosovitskiy et al., 2021) on 16 patches of 7 x 7 pixels.
#   cltrain fit configs/vit.yaml
data:
  source: fashion_mnist_sample
  batch_size: 64
model:
  - vit: {patch_size: 7, width: 64, depth: 3}
  - take: 0    # The class token.
  - dense: $outputs
optimizer:
  adamw: {lr: 2e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 8
