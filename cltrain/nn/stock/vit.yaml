vit:
  about: >-
    A small vision transformer (Dosovitskiy et al., 2021). It gives (batch, 1 + patches, width), of which
    `take: 0` selects the class token.
  meanings:
    patch_size: The side of a patch, in pixels. What is left over at the right and the bottom is not seen.
    width: The channels of a token.
    depth: How many `transformer_encoder` layers it has.
    num_heads: The heads of each. It must divide the width.
    mlp_ratio: The width between their dense layers, as a multiple of `width`.
    drop_path: The share of the samples that skip each branch in training.
  params: {patch_size: 4, width: 192, depth: 6, num_heads: 4, mlp_ratio: 2, drop_path: 0.1}
  layers:
    - conv2d: {filters: $width, kernel_size: $patch_size, strides: $patch_size, name: patches}
    - reshape: [-1, $width]
    - class_token
    - position_embedding
    - transformer_encoder:
        num_heads: $num_heads
        intermediate_dim: $mlp_ratio * $width
        activation: gelu
        normalize_first: true
        drop_path: $drop_path
        repeat: $depth
    - layer_norm

# The parts of ViT and DINOv2, which `pretrained` puts together.
vit.embeddings:
  params: {width: null, patch_size: null, positions: null, dropout: 0}
  layers:
    - conv2d: {filters: $width, kernel_size: $patch_size, strides: $patch_size, name: patches}
    - reshape: [-1, $width]
    - class_token: {name: start}
    - position_embedding: {length: $positions, like: patches, name: positions}
    - dropout: $dropout

vit.layer:
  params: &layer {heads: null, inner: null, activation: gelu, epsilon: null, dropout: 0, attention_dropout: 0}
  layers:
    - residual:
        - &norm1 {layer_norm: {epsilon: $epsilon, name: norm1}}
        - &attention {multi_head_attention: {num_heads: $heads, dropout: $attention_dropout, name: attention}}
        - dropout: $dropout
    - residual:
        - &norm2 {layer_norm: {epsilon: $epsilon, name: norm2}}
        - &widen {dense: {units: $inner, activation: $activation, name: fc1}}
        - &narrow {dense: {units: $channels, name: fc2}}
        - dropout: $dropout

vit.scaled_layer:
  params: {<<: *layer, drop_path: 0}
  layers:
    - residual: [*norm1, *attention, dropout: $dropout, vit.scale: {name: scale1}, drop_path: $drop_path]
    - residual: [*norm2, *widen, *narrow, vit.scale: {name: scale2}, drop_path: $drop_path]

vit.scale:
  - identity: {name: unscaled}
  - parameter: {shape: $channels, initializer: ones, name: factors}
  - multiply: unscaled
