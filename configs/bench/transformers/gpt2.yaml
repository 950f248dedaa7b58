# GPT-2 with 124 million weights, on 1,024 tokens. Its vocabulary is rounded up to a multiple of 64.
#   cltrain bench configs/bench/transformers/gpt2.yaml
name: bench-gpt2
data:
  source:
    random: {shape: [1024], vocabulary: 50304, next_tokens: true, samples: 256}
  batch_size: 8
  validation: 0
  transforms: []
model:
  - gpt: {width: 768, depth: 12, num_heads: 12}
optimizer:
  adamw: {lr: 1e-4}
train:
  epochs: 1
