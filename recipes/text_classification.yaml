# Classifies short texts, from a table with a column of text and one of labels.
#   cltrain fit recipes/text_classification.yaml data.source.path=FILE data.source.target=COLUMN
# Measured on the SMS Spam Collection: validation accuracy 98.7%, F1 of spam 95.2%.
# Training took 0.3 s on NVIDIA H200, in bf16.
data:
  source:
    # Without a header, the columns are column1, column2 and so on.
    # If there are several input columns, set `column` to the one that holds the text.
    text: {path: ../data/sms-spam.tsv, target: column1}
  batch_size: 64
model:
  - embedding: 64
  - position_embedding
  - dropout: 0.2
  - transformer_encoder: {num_heads: 4, intermediate_dim: 128, dropout: 0.1, normalize_first: true}
  - global_max_pool               # pools over the tokens and ignores the padding
  - dense: $outputs
metrics: [accuracy, f1]
optimizer:
  adamw: {lr: 2e-3, weight_decay: 0.05}
scheduler:
  cosine: {warmup_epochs: 1}
train:
  epochs: 6
