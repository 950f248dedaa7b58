fast_bn_cnn:
  about: >-
    The three convolutions of netcl's `fast_bn_cnn_config`. It gives 64 channels at 1/4 of the image's height
    and width. netcl goes on with `flatten`, `dropout: 0.3` and `dense: $outputs`.
  layers:
    - conv2d: {filters: 32, kernel_size: 3, padding: 1}
    - batch_norm
    - relu
    - conv2d: {filters: 32, kernel_size: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: 2
    - conv2d: {filters: 64, kernel_size: 3, padding: 1}
    - batch_norm
    - relu
    - max_pool: 2
