unet:
  about: >-
    A U-Net (Ronneberger et al., 2015) of five levels, with batch norm and bilinear upsampling. It takes any
    height and width from 16, and keeps them.
  meanings:
    filters: The channels of the first level and of the output. Each level below has twice as many.
  params: {filters: 16}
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
