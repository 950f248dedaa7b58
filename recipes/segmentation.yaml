# Segments images with a U-Net, from a folder of images and a folder of masks.
#   cltrain fit recipes/segmentation.yaml data.source.images=FOLDER data.source.masks=FOLDER && cltrain eval
# Measured on generated scenes of Fashion-MNIST's items: test mean IoU 70.6%, pixel accuracy 95.2%.
# Training took 6.7 s on NVIDIA H200, in bf16.
data:
  source:
    image_masks:
      images: ../data/scenes/images
      masks: ../data/scenes/masks   # add `ignore: 255` if that value marks pixels without a label
  batch_size: 32
  augment:
    - random_flip                   # flips the mask too
    - random_crop: {padding: 4, fill: reflect}
model:
  - unet: {filters: 32}
  - conv2d: {filters: $outputs, kernel_size: 1}
loss: cross_entropy
optimizer:
  adamw: {lr: 2e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 20
  monitor: val_iou
