# ViT-B/16 for 224x224 images: twelve layers of width 768 on 197 tokens.
#   cltrain bench configs/bench/transformers/vit_b.yaml
name: bench-vit_b
data:
  source:
    random: {shape: [224, 224, 3], classes: 1000, samples: 64}
  batch_size: 64
  validation: 0
  transforms: []
model:
  - vit: {patch_size: 16, width: 768, depth: 12, num_heads: 12, mlp_ratio: 4, drop_path: 0}
  - take: 0
  - dense: $outputs
optimizer:
  adamw: {lr: 1e-4}
train:
  epochs: 1
