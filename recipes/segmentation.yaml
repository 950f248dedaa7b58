# Segments images with a U-Net on a pretrained ResNet-18, from a folder of images and their masks.
#   cltrain fit recipes/segmentation.yaml data.source.images=FOLDER && cltrain eval
# Measured on CamVid at half size, with unlabelled as a class: test mean IoU 49.8%, pixel accuracy 84.9%.
# Training took 7.7 s on NVIDIA H100 80GB HBM3, in bf16.
data:
  source:
    image_masks:
      images: ../data/camvid        # add `masks: FOLDER` if they lie elsewhere, and `ignore: 255` for unlabelled pixels
  batch_size: 8
  augment: [random_flip]            # flips the mask too
model:
  - unet: {encoder: timm/resnet18.a1_in1k, name: unet}    # the encoder is downloaded once, 47 MB
  - conv2d: {filters: $outputs, kernel_size: 1}
loss: [cross_entropy, dice]
optimizer:
  adamw: {lr: 5e-3, weight_decay: 0.05, groups: {unet.encoder: {lr: 1e-3}}}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 40
  monitor: val_iou
