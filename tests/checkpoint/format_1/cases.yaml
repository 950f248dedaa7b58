# The runs in release.tar.xz. Each entry is a config, laid over `defaults`, and its `inputs`, which `predict` is given.
# Adam's `eps` is large, so that rounding in a gradient near zero does not become a whole step.
defaults:
  device: numpy
  data: {batch_size: 12, validation: 0.25}
  model: [dense: {units: 6, activation: tanh}, dense: $outputs]
  optimizer: {adamw: {lr: 0.02, eps: 0.001, weight_decay: 0.05}}
  scheduler: cosine
  train: {epochs: 3}

runs:
  classes:
    data: {source: {arrays: classes.npz}, sampler: class_balanced, transforms: [normalize]}
    model: [dense: {units: 6, use_bias: false}, batch_norm, tanh, dropout: 0.2, dense: $outputs]
    train: {ema: 0.5}
  soft_targets:
    data: {source: {arrays: soft.npz}}
    optimizer: {sgd: {lr: 0.1, momentum: 0.9}}
  multi_label:
    data: {source: {arrays: labels.npz}}
  bounded_regression:
    data: {source: {arrays: amounts.npz}}
    model: [dense: {units: 6, activation: tanh}, dense: $outputs, softplus]
  autoencoder:
    data: {source: {arrays: pixels.npz}, target: input, transforms: [to_float, normalize]}
    model: [conv2d: {filters: 2, kernel_size: 1}, conv2d: {filters: $outputs, kernel_size: 1}, sigmoid]
  token_ids:
    data: {source: {arrays: ids.npz}}
    model: [embedding: {output_dim: 4, input_dim: 12, mask_zero: true}, global_avg_pool, dense: $outputs]
  token_classes:
    data: {source: {arrays: tags.npz}}
    model: [embedding: {output_dim: 4, input_dim: 12, mask_zero: true}, dense: $outputs]
  embedder:
    data: {source: {arrays: classes.npz}, sampler: {pk: 4}}
    model: [dense: 4, l2_normalize]
    loss: {triplet: {margin: 0.5, mining: batch_all}}
  onnx_layer:
    data: {source: {arrays: pixels.npz}, transforms: [to_float]}
    model: [onnx: {path: foreign.onnx, output: features}, global_avg_pool, dense: $outputs]
  pretrained:
    data: {source: {arrays: pixels.npz}}
    blocks:
      small:
        pretrained: {mean: [0.4, 0.5, 0.6], std: [0.2, 0.25, 0.3], head: fc}
        layers: [conv2d: {filters: 4, kernel_size: 3, use_bias: false, name: conv1}, batch_norm: {name: bn1}]
    model: [small: {weights: small.safetensors, trainable: {from_epoch: 3}}, global_avg_pool, dense: $outputs]

  random:
    data: {source: {random: {shape: [5], classes: 3, samples: 64}}}
  random_ids:
    data: {source: {random: {shape: [5], classes: 3, samples: 64, vocabulary: 9}}}
    model: [embedding: {output_dim: 3, input_dim: 9}, flatten, dense: $outputs]
  fashion_mnist_sample:
    data: {source: fashion_mnist_sample, batch_size: 100, validation: 0.925}
    model: [slice: {axis: 1, start: 14, stop: 15}, flatten, dense: $outputs]
    train: {epochs: 2}
  fashion_mnist:
    data: {source: {fashion_mnist: {path: idx}}}
    model: &pooled [avg_pool: 8, flatten, dense: $outputs]
  mnist:
    data: {source: {mnist: {path: idx}}}
    model: *pooled
  cifar10:
    data: {source: {cifar10: {path: cifar}}}
    model: *pooled
  cifar100:
    data: {source: {cifar100: {path: cifar}}}
    model: [avg_pool: 32, flatten, dense: $outputs]

  image_folder:
    inputs: new_photos
    data: {source: {image_folder: {path: photos, size: 6}}, augment: [random_flip, random_crop: {padding: 1}]}
    model: &convolutional [conv2d: {filters: 3, kernel_size: 3, activation: tanh}, flatten, dense: $outputs]
  image_labels:
    inputs: new_photos
    data:
      source: {image_folder: {path: photos, size: [6, 4], channels: 1, labels: photos.csv, target: tags}}
    model: *convolutional
  image_regression:
    inputs: new_photos
    data:
      source: {image_folder: {path: photos, size: 6, labels: photos.csv, column: file, target: price}}
      validation: {share: 0.25, group: owner}
    model: *convolutional
  image_masks:
    inputs: new_photos
    data: {source: {image_masks: {images: scenes/images, masks: scenes/masks, size: [6, 8], ignore: 255}}}
    model: [conv2d: {filters: $outputs, kernel_size: 3, padding: same}]

  penguins:
    inputs: new_penguins.csv
    data: {source: penguins, batch_size: 64}
  table:
    inputs: new_sales.csv
    data: {source: {table: {path: sales.csv, target: price, ignore: [days, sold, new, large]}}}
  table_embedded_only:
    inputs: new_sales.csv
    data:
      source: {table: {path: sales.csv, target: sold, ignore: [area, rooms, listed, kind, price, days, new, large]}}
    model: [dense: 1]
  table_targets_by_time:
    inputs: new_sales.csv
    data:
      source: {table: {path: dated.csv, target: [price, days], ignore: [agent, sold, new, large]}}
      validation: {share: 0.25, time: listed}
  table_labels_by_group:
    inputs: new_sales.csv
    data:
      source: {table: {path: sales.csv, target: [new, large], ignore: [town, listed, price, days, sold]}}
      validation: {share: 0.25, group: town}
  table_normalized:
    inputs: new_sales.csv
    data:
      source: {table: {path: sales.csv, target: sold, ignore: [town, agent, price, days, new, large]}}
      transforms: [normalize]
  table_no_header:
    inputs: new_bare.csv
    data: {source: {table: {path: bare.csv, target: column4}}}
  table_repeated_rows:
    inputs: new_sales.csv
    data: {source: {table: {path: repeated.csv, target: sold}}}

  text_pooling:
    inputs: new_messages.csv
    data: {source: &messages {text: {path: messages.csv, column: message, target: label}}}
    model: [embedding: 4, dense: {units: 4, activation: tanh}, global_avg_pool, dense: $outputs]
  text_convolution:
    inputs: new_messages.csv
    data: {source: *messages}
    model: [embedding: 4, conv1d: {filters: 3, kernel_size: 3, padding: same}, global_avg_pool, dense: $outputs]
  text_flatten:
    inputs: new_messages.csv
    data: {source: {text: {path: messages.csv, column: message, target: stars, length: 10, vocabulary: 16}}}
    model: [embedding: 3, flatten, dense: $outputs]
  text_transformer:
    inputs: new_messages.csv
    data: {source: *messages}
    model:
      - embedding: 4
      - position_embedding
      - transformer_encoder: {num_heads: 2, intermediate_dim: 6, dropout: 0.1, activation: gelu}
      - global_avg_pool
      - dense: $outputs

# Models that are one file: how each is made, and its data. The others come from other programs.
files:
  classes.h5: {export: runs/classes, like: classes}
  table.h5: {export: runs/table, like: table}
  text.h5: {export: runs/text_pooling, like: text_pooling}
  photos.onnx: {export: runs/image_folder, like: image_folder, data: photos}
  amounts.onnx: {export: runs/bounded_regression, like: bounded_regression, data: amounts.npz}
  foreign_onnx.h5: {export: foreign.onnx, channels_first: true, like: onnx_layer, inputs: new_photos, data: pixels.npz}
  foreign_netcl.h5: {export: foreign.netcl, like: onnx_layer, inputs: new_photos, data: pixels.npz}

sweep:
  data: {source: {table: {path: sales.csv, target: price, ignore: [days, sold, new, large]}}}
  sweep: {trials: 3, prune: false, parameters: {optimizer.lr: [0.003, 0.01, 0.03]}}
