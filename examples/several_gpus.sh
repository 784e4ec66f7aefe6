#!/usr/bin/env bash
# The paper's first stage on several GPUs, or on several machines.
#
#   examples/several_gpus.sh DATA SAVE_DIR GPUS [FLAG...]
#   NODES=2 NODE_RANK=0 MASTER=node0 examples/several_gpus.sh DATA SAVE_DIR GPUS   on each machine
#
# GPUS counts those of one machine. On one machine, `cbsum train --processes GPUS` does the same,
# with the later stages. Flags such as --cbsum-bf16 go to fairseq-train.
set -euo pipefail

[ $# -ge 3 ] || { sed -n '2,8s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" >&2 && exit 2; }
data=$1 save_dir=$2 gpus=$3
shift 3
processes=$((${NODES:-1} * gpus))
# The recipe's batch of 16 is shared out, so the result does not depend on the number of GPUs.
[ $((16 % processes)) = 0 ] || { echo "$processes processes cannot share a batch of 16." >&2 && exit 2; }

torchrun --nnodes "${NODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "$gpus" \
  --master-addr "${MASTER:-127.0.0.1}" --master-port "${PORT:-29500}" --no-python \
  fairseq-train "$data" --user-dir "$(cbsum user-dir)" --task cbsum --arch cbsum \
  --criterion cbsum_xe --gamma 2/3 --optimizer cbsum_adagrad --lr 0.15 --clip-norm 2 \
  --batch-size $((16 / processes)) --required-batch-size-multiple 1 --max-update 230000 \
  --distributed-world-size "$processes" --save-interval-updates 2000 --keep-interval-updates 2 \
  --no-epoch-checkpoints --save-dir "$save_dir" "$@"
