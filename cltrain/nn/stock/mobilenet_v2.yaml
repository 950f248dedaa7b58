mobilenet_v2:
  about: >-
    MobileNetV2 (Sandler et al., 2018), as in torchvision.
    It gives 1,280 channels at 1/32 of the image's height and width.
  meanings:
    stem_strides: >-
      The stride of the first convolution and of the first stage that shrinks the image. With 1, for images
      of about 32 pixels, it gives 1/8 of the height and width.
  params: {stem_strides: 2}
  layers:
    - mobilenet_v2.conv: {filters: 32, kernel_size: 3, strides: $stem_strides, name: stem}
    - relu6
    - depthwise_conv2d: {kernel_size: 3, padding: 1, use_bias: false}
    - batch_norm
    - relu6
    - mobilenet_v2.conv: {filters: 16, name: stage1}
    - mobilenet_v2.stage: {filters: 24, strides: $stem_strides, further: 1, name: stage2}
    - mobilenet_v2.stage: {filters: 32, strides: 2, further: 2, name: stage3}
    - mobilenet_v2.stage: {filters: 64, strides: 2, further: 3, name: stage4}
    - mobilenet_v2.stage: {filters: 96, strides: 1, further: 2, name: stage5}
    - mobilenet_v2.stage: {filters: 160, strides: 2, further: 2, name: stage6}
    - mobilenet_v2.inverted: {filters: 320, name: stage7}
    - mobilenet_v2.conv: {filters: 1280, name: top}
    - relu6

mobilenet_v2.stage:
  params: {filters: null, strides: null, further: null}
  layers:
    - mobilenet_v2.inverted: {filters: $filters, strides: $strides, name: first}
    - mobilenet_v2.inverted: {filters: $filters, repeat: $further, name: next}

mobilenet_v2.inverted:
  params: {filters: null, strides: 1}
  layers:
    - residual:
        shortcut: if_same
        layers:
          - mobilenet_v2.conv: {filters: 6 * $channels, name: expand}
          - relu6
          - depthwise_conv2d: {kernel_size: 3, strides: $strides, padding: 1, use_bias: false}
          - batch_norm
          - relu6
          - mobilenet_v2.conv: {filters: $filters, name: project}

mobilenet_v2.conv:
  params: {filters: null, kernel_size: 1, strides: 1}
  layers:
    - conv2d:
        filters: $filters
        kernel_size: $kernel_size
        strides: $strides
        padding: $kernel_size // 2
        use_bias: false
    - batch_norm
