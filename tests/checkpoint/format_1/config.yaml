# last.h5 is this run on NumPy, stopped after step 15: in the middle of its second epoch.
# expected.json holds its outputs for `images()`, and the metrics of the same run unbroken.
# Never write them anew: they stand for the files that users have.
name: format-1
device: numpy
data:
  source: fashion_mnist_sample
  batch_size: 256
  augment: [random_flip]
model:
  - avg_pool: 4
  - conv2d: {filters: 4, kernel_size: 3, strides: 2, use_bias: false}
  - batch_norm
  - silu
  - flatten
  - dropout: 0.1
  - dense: $outputs
optimizer: {adamw: {lr: 0.03}}
scheduler: cosine
amp: fp16
train: {epochs: 2, accumulate: 2, ema: 0.5}
