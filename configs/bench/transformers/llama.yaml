# A Llama with 360 million weights, in the shape of SmolLM2-360M, on 1,024 tokens.
#   cltrain bench configs/bench/transformers/llama.yaml
name: bench-llama
data:
  source:
    random: {shape: [1024], vocabulary: 49152, next_tokens: true, samples: 256}
  batch_size: 8
  validation: 0
  transforms: []
blocks:
  layer:
    - residual:
        - rms_norm: {epsilon: 1e-6}
        - multi_head_attention:
            num_heads: 15
            num_key_value_heads: 5
            rotary: 10000
            use_causal_mask: true
            use_bias: false
    - residual:
        - rms_norm: {epsilon: 1e-6}
        - dense: {units: 2560, activation: silu, gated: true, use_bias: false}
        - dense: {units: 960, use_bias: false}
model:
  - embedding: {input_dim: $outputs, output_dim: 960, name: tokens}
  - layer: {repeat: 32}
  - rms_norm: {epsilon: 1e-6}
  - embedding: {input_dim: $outputs, output_dim: 960, reverse: true, share_weights: tokens}
optimizer:
  adamw: {lr: 1e-4}
train:
  epochs: 1
