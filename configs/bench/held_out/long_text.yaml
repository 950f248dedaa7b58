# A four-layer causal post-norm transformer, with heads of width 96, that classifies 700 tokens.
# This model is held out, so do not tune kernels on it.
#   cltrain bench configs/bench/held_out/long_text.yaml
name: bench-long_text
data:
  source:
    random: {shape: [700], vocabulary: 8192, classes: 10, samples: 960}
  batch_size: 24
  validation: 0
  transforms: []
model:
  - embedding: {input_dim: 8192, output_dim: 480}
  - position_embedding
  - transformer_encoder:
      num_heads: 5
      intermediate_dim: 1920
      activation: relu
      use_causal_mask: true
      repeat: 4
  - global_avg_pool
  - dense: $outputs
loss: cross_entropy
optimizer:
  sgd: {lr: 0.01, momentum: 0.9}
train:
  epochs: 1
