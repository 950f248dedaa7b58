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
