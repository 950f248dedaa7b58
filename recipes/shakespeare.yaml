# Trains a small GPT from scratch, on about a megabyte of plain text.
#   cltrain fit recipes/shakespeare.yaml data.source.path=FILE && cltrain generate runs/shakespeare-1 "ROMEO:"
# Measured on Tiny Shakespeare: validation loss 3.497.
# Training took 39 s on NVIDIA H100 80GB HBM3, which other jobs shared.
data:
  source:
    corpus: {path: ../data/shakespeare.txt, length: 128, vocabulary: 1024}
  batch_size: 32
model:
  - gpt: {width: 128, depth: 4, num_heads: 4, dropout: 0.1}
optimizer:
  adamw: {lr: 3e-3, weight_decay: 0.1}
scheduler:
  cosine: {warmup_steps: 100}
train:
  epochs: 15
  clip_norm: 1
