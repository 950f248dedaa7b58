# The parts of ConvNeXt, which `pretrained` puts together.
convnext.stem:
  params: {filters: null}
  layers:
    - conv2d: {filters: $filters, kernel_size: 4, strides: 4, name: conv}
    - &norm {layer_norm: {epsilon: 1e-6, name: norm}}

convnext.down:
  params: {filters: null}
  layers:
    - *norm
    - conv2d: {filters: $filters, kernel_size: 2, strides: 2, name: conv}

convnext.unit:
  params: {drop_path: 0}
  layers:
    - residual:
        - depthwise_conv2d: {kernel_size: 7, padding: 3, name: conv_dw}
        - *norm
        - dense: {units: 4 * $channels, activation: gelu, name: fc1}
        - dense: {units: $channels, name: fc2}
        - vit.scale: {name: scale}
        - drop_path: $drop_path
