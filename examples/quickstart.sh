#!/usr/bin/env bash
# Installs fairseq-cbsum, trains a small summarizer, and prints its summaries and their score.
# Then it summarizes an article with the model that comes with the package.
#
#   examples/quickstart.sh                    on made-up news
#   examples/quickstart.sh FOLDER [FLAG...]   on FOLDER's train*, valid* and test* JSON Lines files;
#                                             the flags go to `cbsum preprocess`
#
# Everything is written to runs/quickstart/, or to $CBSUM_RUN. A stopped run on a FOLDER goes on.
set -euo pipefail
shopt -s nullglob

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
corpus=${1:-}
case $corpus in -h | --help) sed -n '2,9s/^# \{0,1\}//p' "${BASH_SOURCE[0]}" && exit ;; esac

find_splits() {
  train=("$corpus"/train*.jsonl*) valid=("$corpus"/val*.jsonl* "$corpus"/dev*.jsonl*) test=("$corpus"/test*.jsonl*)
  if [ ${#train[@]} = 0 ] || [ ${#valid[@]} = 0 ] || [ ${#test[@]} = 0 ]; then
    echo "$corpus needs the files train*.jsonl, valid*.jsonl and test*.jsonl, plain or compressed." >&2
    exit 1
  fi
}
show() { (set -x; "$@"); }
# Keeps all of fairseq's log in a file, and shows the command, its progress and its errors.
keep_log() { tee "$1" | grep --line-buffered -E '^\+|train_inner|WARNING|[Ee]rror'; }

[ -z "$corpus" ] || { find_splits; shift; }
. "$root/scripts/environment.sh"
plugin=(--user-dir "$(cbsum user-dir)" --task cbsum)

if [ -z "$corpus" ]; then
  run=${CBSUM_RUN:-$root/runs/quickstart/made-up}
  corpus=$run/corpus
  echo "The corpus is made-up news: its stories come from templates, and its names are random."
  python "$root/examples/made_up_news.py" "$corpus"
  find_splits
  show cbsum preprocess --train "${train[@]}" --valid "${valid[@]}" --test "${test[@]}" \
    --destdir "$run/data" --overwrite
  model=$run/model/checkpoint_last.pt
  rm -f "$model"
  # The vocabulary holds the templates' words and no names, so every name has to be copied.
  show fairseq-train "$run/data" "${plugin[@]}" --arch cbsum_small --vocab-size 160 --coverage \
    --criterion cbsum_xe --gamma 2/3 --coverage-weight 0.1 --optimizer adam --lr 3e-3 --clip-norm 2 \
    --batch-size 32 --max-update 400 --no-epoch-checkpoints --log-format simple --log-interval 100 \
    --save-dir "$run/model" 2>&1 | keep_log "$run/train.log"
  decoding=(--beam 4 --max-len-b 40)
else
  name=$(basename "$(cd "$corpus" && pwd)")
  run=${CBSUM_RUN:-$root/runs/quickstart/$name}
  show cbsum preprocess --train "${train[@]}" --valid "${valid[@]}" --test "${test[@]}" \
    --destdir "$run/data" --overwrite "$@"
  show cbsum train "$run/data" --recipe small --no-rl --save-dir "$run/model" 2>&1 | tee "$run/train.log"
  model=$run/model/checkpoint_final.pt
  # The recipe's last line is the command that decodes with lengths that suit the corpus.
  read -r -a decoding <<<"$(tail -n 1 "$run/train.log" | sed 's/.* --beam/--beam/; s/ --scoring.*//')"
fi

show fairseq-generate "$run/data" "${plugin[@]}" --path "$model" "${decoding[@]}" \
  --batch-size 32 --scoring rouge 2>&1 >"$run/test.out" | keep_log "$run/test.log"

for id in 0 1 2; do
  echo
  awk -F '\t' -v id="$id" '
    $1 == "S-" id { print "article:   " (length($2) > 500 ? substr($2, 1, 500) " ..." : $2) }
    $1 == "T-" id { print "reference: " $2 }
    $1 == "D-" id { print "summary:   " $3 }' "$run/test.out"
done
echo
if grep -q '^T-' "$run/test.out"; then cbsum score "$run/test.out" "$run/test.out"; fi
echo "All summaries are in $run/test.out. To use the commands yourself: source $venv/bin/activate"

echo
echo "For English news there is no need to train. This article is made up:"
echo
fold -s -w 100 "$root/examples/article.txt"
echo
show cbsum summarize --one-per file "$root/examples/article.txt"
