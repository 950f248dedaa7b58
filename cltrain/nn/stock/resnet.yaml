# The layers' names are torchvision's and timm's, by which they find their weights: layer2_0 is layer2.0.
resnet18:
  about: ResNet-18 (He et al., 2016). It gives 512 channels at 1/32 of the image's height and width.
  pretrained: &imagenet {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], head: fc}
  meanings: &meanings
    weights: >-
      A .safetensors file with torchvision's or timm's names, or a model's name on the Hugging Face Hub.
      Its normalisation is applied.
    stem_strides: >-
      With 2, it starts with a 7x7 convolution and pooling, each of stride 2. With 1, for images of about
      32 pixels, it starts with a 3x3 convolution alone, and gives 1/8 of the height and width.
  params: {stem_strides: 2}
  offers: {stage1: layer1_1, stage2: layer2_1, stage3: layer3_1, stage4: layer4_1}
  layers:
    - &conv1
      conv2d:
        filters: 64
        kernel_size: 4 * $stem_strides - 1
        strides: $stem_strides
        padding: 2 * $stem_strides - 1
        use_bias: false
        kernel_initializer: he_normal
        name: conv1
    - batch_norm: {name: bn1}
    - relu
    - &pool
      max_pool: {pool_size: 2 * $stem_strides - 1, strides: $stem_strides, padding: $stem_strides - 1}
    - resnet.basic: {name: layer1_0}
    - resnet.basic: {name: layer1_1}
    - resnet.basic_down: {name: layer2_0}
    - resnet.basic: {name: layer2_1}
    - resnet.basic_down: {name: layer3_0}
    - resnet.basic: {name: layer3_1}
    - resnet.basic_down: {name: layer4_0}
    - resnet.basic: {name: layer4_1}

resnet34:
  about: ResNet-34 (He et al., 2016). It gives 512 channels at 1/32 of the image's height and width.
  pretrained: *imagenet
  meanings: *meanings
  params: {stem_strides: 2}
  offers: &stages {stage1: layer1, stage2: layer2, stage3: layer3, stage4: layer4}
  layers:
    - *conv1
    - batch_norm: {name: bn1}
    - relu
    - *pool
    - resnet.basic: {name: layer1_0}
    - resnet.basic: {name: layer1, repeat: 2}
    - resnet.basic_down: {name: layer2_0}
    - resnet.basic: {name: layer2, repeat: 3}
    - resnet.basic_down: {name: layer3_0}
    - resnet.basic: {name: layer3, repeat: 5}
    - resnet.basic_down: {name: layer4_0}
    - resnet.basic: {name: layer4, repeat: 2}

resnet50:
  about: >-
    ResNet-50 (He et al., 2016), with its strides in the 3x3 convolutions, as in torchvision and timm.
    It gives 2,048 channels at 1/32 of the image's height and width.
  pretrained: *imagenet
  meanings: *meanings
  params: {stem_strides: 2}
  offers: *stages
  layers:
    - *conv1
    - batch_norm: {name: bn1}
    - relu
    - *pool
    - resnet.bottleneck_down: {filters: 64, strides: 1, name: layer1_0}
    - resnet.bottleneck: {name: layer1, repeat: 2}
    - resnet.bottleneck_down: {filters: 128, name: layer2_0}
    - resnet.bottleneck: {name: layer2, repeat: 3}
    - resnet.bottleneck_down: {filters: 256, name: layer3_0}
    - resnet.bottleneck: {name: layer3, repeat: 5}
    - resnet.bottleneck_down: {filters: 512, name: layer4_0}
    - resnet.bottleneck: {name: layer4, repeat: 2}

resnet.basic:
  - residual:
      - conv2d: {<<: &three {kernel_size: 3, padding: 1, use_bias: false, kernel_initializer: he_normal},
                 filters: $channels, name: conv1}
      - batch_norm: {name: bn1}
      - relu
      - conv2d: {<<: *three, filters: $channels, name: conv2}
      - batch_norm: {name: bn2}
  - relu

resnet.basic_down:
  - residual:
      layers:
        - conv2d: {<<: *three, filters: 2 * $channels, strides: 2, name: conv1}
        - batch_norm: {name: bn1}
        - relu
        - conv2d: {<<: *three, filters: 2 * $channels, name: conv2}
        - batch_norm: {name: bn2}
      shortcut:
        - conv2d: {<<: &one {kernel_size: 1, use_bias: false, kernel_initializer: he_normal},
                   filters: 2 * $channels, strides: 2, name: downsample_0}
        - batch_norm: {name: downsample_1}
  - relu

resnet.bottleneck:
  - residual:
      - conv2d: {<<: *one, filters: $channels / 4, name: conv1}
      - batch_norm: {name: bn1}
      - relu
      - conv2d: {<<: *three, filters: $channels / 4, name: conv2}
      - batch_norm: {name: bn2}
      - relu
      - conv2d: {<<: *one, filters: $channels, name: conv3}
      - batch_norm: {name: bn3}
  - relu

resnet.bottleneck_down:
  params: {filters: null, strides: 2}
  layers:
    - residual:
        layers:
          - conv2d: {<<: *one, filters: $filters, name: conv1}
          - batch_norm: {name: bn1}
          - relu
          - conv2d: {<<: *three, filters: $filters, strides: $strides, name: conv2}
          - batch_norm: {name: bn2}
          - relu
          - conv2d: {<<: *one, filters: 4 * $filters, name: conv3}
          - batch_norm: {name: bn3}
        shortcut:
          - conv2d: {<<: *one, filters: 4 * $filters, strides: $strides, name: downsample_0}
          - batch_norm: {name: downsample_1}
    - relu

# The parts of a ResNet of any widths and depths, which `pretrained` puts together.
resnet.stem:
  params: {filters: null}
  layers:
    - conv2d: {filters: $filters, kernel_size: 7, strides: 2, padding: 3, use_bias: false, name: conv1}
    - batch_norm: {name: bn1}
    - relu
    - max_pool: {pool_size: 3, strides: 2, padding: 1}

resnet.projection:
  params: {filters: null, strides: 1}
  layers:
    - conv2d: {<<: *one, filters: $filters, strides: $strides, name: conv}
    - batch_norm: {name: bn}

resnet.basic_unit:
  params: {filters: null, strides: 1, shortcut: identity}
  layers:
    - residual:
        shortcut: $shortcut
        layers:
          - conv2d: {<<: *three, filters: $filters, strides: $strides, name: conv1}
          - batch_norm: {name: bn1}
          - relu
          - conv2d: {<<: *three, filters: $filters, name: conv2}
          - batch_norm: {name: bn2}
    - relu

resnet.bottleneck_unit:
  params: {filters: null, width: null, groups: 1, strides: 1, shortcut: identity}
  layers:
    - residual:
        shortcut: $shortcut
        layers:
          - conv2d: {<<: *one, filters: $width, name: conv1}
          - batch_norm: {name: bn1}
          - relu
          - conv2d: {<<: *three, filters: $width, strides: $strides, groups: $groups, name: conv2}
          - batch_norm: {name: bn2}
          - relu
          - conv2d: {<<: *one, filters: $filters, name: conv3}
          - batch_norm: {name: bn3}
    - relu
