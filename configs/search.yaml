# Searches for the best learning rate, weight decay and batch size for mlp.yaml.
#   cltrain sweep configs/search.yaml
extends: mlp.yaml
sweep:
  trials: 12
  parameters:
    optimizer.lr: {min: 1e-4, max: 1e-1, log: true}
    optimizer.weight_decay: {min: 0, max: 0.3}
    data.batch_size: [64, 128]
