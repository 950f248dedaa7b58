# BERT-base with dropout, which classifies 128 tokens.
#   cltrain bench configs/bench/transformers/bert_base.yaml
name: bench-bert_base
data:
  source:
    random: {shape: [128], vocabulary: 30522, classes: 10, samples: 1024}
  batch_size: 32
  validation: 0
  transforms: []
model:
  - embedding: {input_dim: 30522, output_dim: 768}
  - position_embedding
  - layer_norm: {epsilon: 1e-5}
  - dropout: 0.1
  - transformer_encoder: {num_heads: 12, activation: gelu, dropout: 0.1, repeat: 12}
  - take: 0
  - dense: $outputs
optimizer:
  adamw: {lr: 1e-4}
train:
  epochs: 1
