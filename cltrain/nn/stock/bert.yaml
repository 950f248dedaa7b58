# The parts of the BERT family, which `pretrained` puts together.
bert.embeddings:
  params: {vocabulary: null, width: null, positions: null, first_position: 0, types: null, epsilon: null, dropout: 0}
  layers:
    - &words
      embedding: {input_dim: $vocabulary, output_dim: $width, first_id: 1, mask_zero: true, name: words}
    - &positions
      position_embedding: {length: $positions, start: $first_position, name: positions}
    - &norm
      layer_norm: {epsilon: $epsilon, name: norm}
    - dropout: $dropout
  cases:
    types:
      - *words
      - *positions
      - parameter: {shape: [$types, $width], name: types}
      - take: 0    # A lone text is all of the first type.
      - add: positions
      - *norm
      - dropout: $dropout

bert.layer:
  params: {heads: null, inner: null, activation: gelu, epsilon: null, dropout: 0, attention_dropout: 0}
  layers:
    - residual:
        - multi_head_attention: {num_heads: $heads, dropout: $attention_dropout, name: attention}
        - dropout: $dropout
    - layer_norm: {epsilon: $epsilon, name: attention_norm}
    - residual:
        - dense: {units: $inner, activation: $activation, name: widen}
        - dense: {units: $channels, name: narrow}
        - dropout: $dropout
    - layer_norm: {epsilon: $epsilon, name: output_norm}
