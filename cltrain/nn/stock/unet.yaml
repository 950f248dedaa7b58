unet:
  about: >-
    A U-Net (Ronneberger et al., 2015) of five levels, with batch norm and bilinear upsampling. It takes any
    height and width from 16, and keeps them.
  meanings:
    filters: The channels of the first level and of the output. Each level below has twice as many.
    encoder: >-
      A pretrained convolutional network for the way down: a name on the Hugging Face Hub, or a folder.
      Its layers are named `encoder`.
  params: {filters: 16, encoder: null}
  layers:
    - unet.convs: {filters: $filters, name: down1}
    - max_pool: 2
    - unet.convs: {filters: 2 * $filters, name: down2}
    - max_pool: 2
    - unet.convs: {filters: 4 * $filters, name: down3}
    - max_pool: 2
    - unet.convs: {filters: 8 * $filters, name: down4}
    - max_pool: 2
    - unet.convs: {filters: 16 * $filters, name: bottom}
    - unet.up: {skip: down4, name: up4}
    - unet.up: {skip: down3, name: up3}
    - unet.up: {skip: down2, name: up2}
    - unet.up: {skip: down1, name: up1}
  cases:
    encoder:
      - identity: {name: image}
      # The encoder's finest stage is at 1/4 of the size, which would blur thin things.
      - unet.conv: {filters: $filters, strides: 2, name: fine}
      - pretrained: {weights: $encoder, input: image, name: encoder}
      - unet.join: {filters: 8 * $filters, skip: encoder.stage3, input: encoder.stage4, name: up4}
      - unet.join: {filters: 4 * $filters, skip: encoder.stage2, name: up3}
      - unet.join: {filters: 2 * $filters, skip: encoder.stage1, name: up2}
      - unet.join: {filters: $filters, skip: fine, name: up1}
      - upsample: {like: image, interpolation: bilinear}

unet.join:
  params: {filters: null, skip: null}
  layers:
    - conv2d: {filters: $filters, kernel_size: 1}
    - upsample: {like: $skip, interpolation: bilinear}
    - concat: $skip
    - unet.convs: {filters: $filters, name: convs}

unet.conv:
  params: {filters: null, strides: 1}
  layers:
    - conv2d: {filters: $filters, kernel_size: 3, strides: $strides, padding: 1, use_bias: false}
    - batch_norm
    - relu

unet.up:
  params: {skip: null}
  layers:
    - conv2d: {filters: $channels / 2, kernel_size: 1}
    - upsample: {like: $skip, interpolation: bilinear}
    - concat: $skip
    - unet.convs: {filters: $channels / 2, name: convs}

unet.convs:
  params: {filters: null}
  layers:
    - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
    - batch_norm
    - relu
    - conv2d: {filters: $filters, kernel_size: 3, padding: same, use_bias: false}
    - batch_norm
    - relu
