# Finds objects with an anchor-free detector on an ImageNet ResNet-18, from Pascal VOC, YOLO or COCO labels.
#   cltrain fit recipes/detection.yaml data.source.path=FOLDER && cltrain eval
# Measured on BCCD's blood smears: test map50 0.883, map 0.577.
# Training took 32.0 s on NVIDIA H100 80GB HBM3, in bf16.
data:
  source:
    boxes: {path: ../data/bccd}    # the size follows the photos and their objects; set `size` for more detail
  batch_size: 8
  augment:
    - mosaic: {scale: [0.7, 1.4], p: 0.5}
    - random_flip                  # with `: horizontal_and_vertical` if the photos have no top
    - color_jitter: {brightness: 0.2, contrast: 0.2, saturation: 0.2}
model:
  - detector: {backbone: timm/resnet18.a1_in1k}    # downloaded once; any convolutional network will do
optimizer:
  adamw: {lr: 3e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 2}
train:
  epochs: 60
  clip_norm: 10
