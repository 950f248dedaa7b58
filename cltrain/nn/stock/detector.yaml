detector:
  about: >-
    An anchor-free object detector. It is a whole model for the source `boxes`: a backbone, and then
    `detector_head`.
  meanings:
    backbone: >-
      A pretrained convolutional network: a name on the Hugging Face Hub, or a folder. Its layers are named
      `body`. Without it, a small residual network is trained from scratch.
    filters: &filters The channels of the feature pyramid.
  params: {backbone: null, filters: 96}
  layers:
    - detector.conv: {filters: 16, strides: 2, name: stem}
    - detector.stage: {name: stage1}
    - detector.stage: {name: stage2}
    - detector.stage: {name: stage3}
    - detector.stage: {name: stage4}
    - detector_head: {fine: stage2, middle: stage3, filters: $filters, name: head}
  cases:
    backbone:
      - pretrained: {weights: $backbone, name: body}
      - detector_head: {fine: body.stage2, middle: body.stage3, filters: $filters, input: body.stage4, name: head}

detector.stage:
  - detector.conv: {filters: 2 * $channels, strides: 2, name: halve}
  - residual: [detector.conv: {repeat: 2, name: conv}]

detector_head:
  about: >-
    Finds boxes in three feature maps of a backbone, of which the running value is the coarsest. It passes their
    features down and up again, as PANet does (Liu et al., 2018), and ends in `predict_boxes`.
  meanings:
    fine: The name of the finest map, usually at 1/8 of the image's size.
    middle: The name of the map at half the size of that.
    filters: *filters
  params: {fine: null, middle: null, filters: 96}
  layers:
    - detector.conv: {filters: $filters, kernel_size: 1, name: top}
    - detector.merge: {with: $middle, name: between}
    - detector.merge: {with: $fine, name: bottom}
    - detector.conv: {repeat: 2, name: small}
    - detector.rise: {with: between, input: bottom, name: risen}
    - detector.conv: {repeat: 2, name: medium}
    - detector.rise: {with: top, input: risen, name: highest}
    - detector.conv: {repeat: 2, name: large}
    - predict_boxes: {classes: $outputs, levels: [medium, small], name: boxes}

detector.merge:
  params: {with: null, filters: $channels}
  layers:
    - upsample: {like: $with, name: coarse}
    - detector.conv: {filters: $filters, kernel_size: 1, input: $with, name: lateral}
    - add: coarse
    - detector.conv: {name: blend}

detector.rise:
  params: {with: null}
  layers:
    - detector.conv: {strides: 2, name: halve}
    - add: $with
    - detector.conv: {name: blend}

detector.conv:
  params: {filters: $channels, kernel_size: 3, strides: 1}
  layers:
    - conv2d:
        filters: $filters
        kernel_size: $kernel_size
        strides: $strides
        padding: ($kernel_size - 1) / 2
        use_bias: false
    - batch_norm
    - relu
