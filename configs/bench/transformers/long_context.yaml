# Four causal layers of width 1,024, with heads of width 128, that classify 4,096 tokens.
#   cltrain bench configs/bench/transformers/long_context.yaml
name: bench-long_context
data:
  source:
    random: {shape: [4096], vocabulary: 8192, classes: 10, samples: 64}
  batch_size: 4
  validation: 0
  transforms: []
model:
  - embedding: {input_dim: 8192, output_dim: 1024}
  - position_embedding
  - transformer_encoder: {num_heads: 8, activation: gelu, normalize_first: true, use_causal_mask: true, repeat: 4}
  - layer_norm: {epsilon: 1e-5}
  - global_avg_pool
  - dense: $outputs
optimizer:
  adamw: {lr: 1e-4}
train:
  epochs: 1
