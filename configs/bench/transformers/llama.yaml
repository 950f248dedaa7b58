# A Llama with 360 million weights, in the shape of SmolLM2-360M, on 1,024 tokens.
#   cltrain bench configs/bench/transformers/llama.yaml
name: bench-llama
data:
  source:
    random: {shape: [1024], vocabulary: 49152, next_tokens: true, samples: 256}
  batch_size: 8
  validation: 0
  transforms: []
model:
  - embedding: {input_dim: $outputs, output_dim: 960, name: tokens}
  - llama.layer: {heads: 15, shared_heads: 5, head_width: 64, inner: 2560, repeat: 32}
  - rms_norm: {epsilon: 1e-6}
  - embedding: {input_dim: $outputs, output_dim: 960, reverse: true, share_weights: tokens}
optimizer:
  adamw: {lr: 1e-4}
train:
  epochs: 1
