# A six-layer pre-norm transformer of width 384 that classifies 256 tokens.
#   cltrain bench configs/bench/transformer.yaml
name: bench-transformer
data:
  source:
    random: {shape: [256], vocabulary: 8192, classes: 10, samples: 1024}
  batch_size: 64
  validation: 0
  transforms: []
model:
  - embedding: {input_dim: 8192, output_dim: 384}
  - position_embedding
  - transformer_encoder:
      num_heads: 6
      intermediate_dim: 1536
      activation: gelu
      normalize_first: true
      repeat: 6
  - layer_norm: {epsilon: 1e-5}
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
