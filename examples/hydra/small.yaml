# @package _group_
#
# fairseq-hydra-train --config-dir examples/hydra --config-name small \
#   common.user_dir=$(cbsum user-dir) task.data=$PWD/data checkpoint.save_dir=$PWD/model

common:
  user_dir: fairseq_cbsum
  log_format: simple

task:
  _name: cbsum
  data: ???

model:
  _name: cbsum_small
  coverage: true

criterion:
  _name: cbsum_xe
  gamma: 2/3

dataset:
  batch_size: 32

optimization:
  lr: [0.003]
  clip_norm: 2
  max_update: 3000

optimizer:
  _name: adam

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 50

checkpoint:
  no_epoch_checkpoints: true
