# The parts of EfficientNet and MobileNetV3, which `pretrained` puts together. The names are timm's.
efficientnet.conv:
  params: &common {filters: null, kernel_size: null, strides: 1, padding: null, epsilon: null, activation: null}
  layers:
    - conv2d:
        <<: &window {kernel_size: $kernel_size, strides: $strides, padding: $padding, use_bias: false}
        filters: $filters
        name: conv
    - batch_norm: {epsilon: $epsilon, name: bn}
    - $activation

efficientnet.separable:
  params: {<<: *common, excite: identity}
  layers:
    - residual:
        shortcut: if_same
        layers:
          - depthwise_conv2d: {<<: *window, name: conv_dw}
          - batch_norm: {epsilon: $epsilon, name: bn1}
          - $activation
          - $excite
          - conv2d: {filters: $filters, kernel_size: 1, use_bias: false, name: conv_pw}
          - batch_norm: {epsilon: $epsilon, name: bn2}

efficientnet.inverted:
  params: {<<: *common, width: null, excite: identity}
  layers:
    - residual:
        shortcut: if_same
        layers:
          - conv2d: {filters: $width, kernel_size: 1, use_bias: false, name: conv_pw}
          - batch_norm: {epsilon: $epsilon, name: bn1}
          - $activation
          - depthwise_conv2d: {<<: *window, name: conv_dw}
          - batch_norm: {epsilon: $epsilon, name: bn2}
          - $activation
          - $excite
          - conv2d: {filters: $filters, kernel_size: 1, use_bias: false, name: conv_pwl}
          - batch_norm: {epsilon: $epsilon, name: bn3}

efficientnet.excite:
  params: {units: null, activation: null, gate: null}
  layers:
    - identity: {name: features}
    - global_avg_pool
    - dense: {units: $units, activation: $activation, name: conv_reduce}
    - dense: {units: $channels, activation: $gate, name: conv_expand}
    - multiply: features
