# ViT-S/16 for 208x208 images: twelve layers of width 384 on 170 tokens.
# This model is held out, so do not tune kernels on it.
#   cltrain bench configs/bench/held_out/vit.yaml
name: bench-vit
data:
  source:
    random: {shape: [208, 208, 3], classes: 1000, samples: 64}
  batch_size: 64
  validation: 0
  transforms: []
model:
  - vit: {patch_size: 16, width: 384, depth: 12, num_heads: 6, mlp_ratio: 4, drop_path: 0}
  - take: 0
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
