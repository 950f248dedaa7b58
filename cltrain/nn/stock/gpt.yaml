gpt:
  about: >-
    A language model in the form of GPT-2 (Radford et al., 2019), to train from scratch on a `corpus`. It ends in its
    head, which is tied to its embedding.
  meanings:
    width: The channels of a token.
    depth: How many layers it has.
    num_heads: The heads of each. It must divide the width.
    dropout: The rate for the embeddings, and for the output of each branch.
  params: {width: 256, depth: 4, num_heads: 4, dropout: 0}
  layers:
    - embedding: {input_dim: $outputs, output_dim: $width, first_id: 1, embeddings_initializer: &small {normal: {stddev: 0.02}}, name: wte}
    - position_embedding: {initializer: *small, name: wpe}
    - dropout: $dropout
    - gpt.layer: {heads: $num_heads, inner: 4 * $width, dropout: $dropout, repeat: $depth, name: h}
    - layer_norm: {epsilon: 1.0e-5, name: ln_f}
    - embedding: {input_dim: $outputs, output_dim: $width, reverse: true, share_weights: wte}

# The layers of GPT-2 and of Llama, which `pretrained` puts together too.
gpt.layer:
  params: {heads: null, inner: null, activation: {gelu: {approximate: true}}, epsilon: 1.0e-5, dropout: 0, attention_dropout: 0}
  layers:
    - residual:
        - layer_norm: {epsilon: $epsilon, name: ln_1}
        - multi_head_attention: {num_heads: $heads, dropout: $attention_dropout, use_causal_mask: true, kernel_initializer: *small, name: attn}
        - dropout: $dropout
    - residual:
        - layer_norm: {epsilon: $epsilon, name: ln_2}
        - dense: {units: $inner, activation: $activation, kernel_initializer: *small, name: widen}
        - dense: {units: $channels, kernel_initializer: *small, name: narrow}
        - dropout: $dropout

llama.layer:
  params: {heads: null, shared_heads: null, head_width: null, inner: null, rotary: 10000, activation: silu, epsilon: 1.0e-6, bias: false, output_bias: false}
  layers:
    - residual:
        - rms_norm: {epsilon: $epsilon, name: input_layernorm}
        - multi_head_attention:
            num_heads: $heads
            num_key_value_heads: $shared_heads
            key_dim: $head_width
            rotary: $rotary
            use_causal_mask: true
            use_bias: $bias
            use_output_bias: $output_bias
            name: self_attn
    - residual:
        - rms_norm: {epsilon: $epsilon, name: post_attention_layernorm}
        - dense: {units: $inner, activation: $activation, gated: true, use_bias: false, name: widen}
        - dense: {units: $channels, use_bias: false, name: narrow}
