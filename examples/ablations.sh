#!/usr/bin/env bash
# Trains the paper's ablations without coverage, and compares them on the validation split.
#
#   examples/ablations.sh DATA FOLDER small|paper [FLAG...]
#
# DATA is a data folder, and everything is written to FOLDER. The flags go to each `cbsum train`.
# A stopped run goes on. ONLY="pg cbdec big" chooses among the systems; the fixed encoders need
# pg and cbdec. DECODING replaces the paper's flags for fairseq-generate.
set -euo pipefail

case ${3:-} in
  small) arch=cbsum_small ;;
  paper) arch=cbsum ;;
  *) sed -n '2,8s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" >&2 && exit 2 ;;
esac
data=$1 folder=$2 recipe=$3
shift 3
common=(--recipe "$recipe" --no-coverage --no-rl "$@")
read -r -a decoding <<<"${DECODING:---beam 4 --min-len 35 --max-len-b 120}"
systems=()

system() {
  local name=$1 run=$folder/$1
  shift
  [[ " ${ONLY:-$name} " == *" $name "* ]] || return 0
  cbsum train "$data" "${common[@]}" --save-dir "$run" "$@"
  fairseq-generate "$data" --user-dir "$(cbsum user-dir)" --task cbsum --gen-subset valid \
    --path "$run/checkpoint_final.pt" --batch-size 32 "${decoding[@]}" >"$run/valid.out"
  systems+=("$name=$run/valid.out")
}

system pg --gamma 0
system gamma-1-2 --gamma 1/2
system cbdec --gamma 2/3
system gamma-5-6 --gamma 5/6
system gamma-10-11 --gamma 10/11
system fixed-pg --gamma 0 --fixed-encoder "$folder/pg/checkpoint_final.pt"
system fixed-cbdec --gamma 0 --fixed-encoder "$folder/cbdec/checkpoint_final.pt"
system cut-1 --gamma 2/3 --gradient-cut encoder
system cut-2 --gamma 2/3 --gradient-cut embedding
system ptrdec --gamma 2/3 --arch "${arch}_ptrdec"
system 2layer --gamma 0 --arch "${arch}_2layer"
system big --gamma 0 --arch "${arch}_big"

[ ${#systems[@]} -gt 0 ] || { echo "ONLY names none of the systems." >&2 && exit 2; }
# fairseq's output holds the references too.
cbsum compare "${systems[0]#*=}" "${systems[@]}" --format markdown | tee "$folder/ablations.md"
