#!/usr/bin/env bash
# Make the data of a study in docs/results.md, run its plan, and write its records and tables.
set -euo pipefail

usage() {
    cat >&2 <<'END'
usage: benchmarks/studies.sh STUDY [FLAG...]

The flags go to `cbsum experiment`, such as --parallel 2, --job 3 or --tables. Jobs with records in
benchmarks/results are skipped, and the tables there are replaced.
Give --results FOLDER to keep them. Run this in a folder for the work
that has the corpora under corpora/, as NAME.jsonl.xz in a format of docs/data.md.

  STUDY                                     needs under corpora/
  scale-medium, scale-small, scale-paper    cnndm/{train-*,valid,test}, cnn-raw/train-*
  news-model                                the same, and a checkout with its whole history
  news-card, news-settings                  cnndm/{valid,test}, cnn-raw/test
  scratch-, lstm-, adapt-scitldr            scitldr/{train,valid,test}
  scratch-, lstm-, adapt-mts-dialog         mts-dialog/{train,valid,test*}
  pretrained                                scitldr/{train,valid,test}
  fast-training                             cnndm/{train-00,valid}
  csl, klexikon                             STUDY/{valid,test}
  authors-outputs                           thumb/{test,outputs}

cnndm is tokenised, and the ids of its Daily Mail training pairs start with "train-dm-". cnn-raw is
CNN's raw stories. thumb is SummEval's 100 articles, and its outputs have a "system" and a "summary".
END
    exit 2
}

[ -d corpora ] || usage
root=$(cd -P "$(dirname "$0")/.." && pwd)
study=${1:-}
flags=("${@:2}")
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$root/examples

# Standard input replaces the file in one step, since a job of another run may be reading it.
save() { cat > "$1.$$" && mv "$1.$$" "$1"; }

folder() { [ -d "data/$1" ] || cbsum preprocess --destdir "data/$1" "${@:2}"; }

plan() {
    local settings=() each
    for each in "${@:2}"; do settings+=(--set "$each"); done
    cbsum experiment "$root/examples/plans/$1.toml" --results "$root/benchmarks/results/$study" \
        "${settings[@]}" "${flags[@]}"
}

news() {
    [ -d "data/$1" ] && return
    xzgrep -h '"train-dm-' corpora/cnndm/train-*.jsonl.xz > daily-mail.jsonl
    xzgrep -hv '"train-dm-' corpora/cnndm/train-*.jsonl.xz > cnn.jsonl
    folder "$@" --train daily-mail.jsonl --train1 cnn.jsonl corpora/cnn-raw/train-*.jsonl.xz \
        --valid corpora/cnndm/valid.jsonl.xz
}

scale() {
    news news --test corpora/cnndm/test.jsonl.xz
    plan scale "$@"
}

on_the_packages_model() {
    mkdir -p models/package
    for file in model.json model.safetensors vocabulary.txt; do
        save models/package/$file < "$root/fairseq_cbsum/news_model/$file"
    done
    plan "$study"
}

# A plan on the corpus that the study's name ends with. MTS-Dialog's two test sets become one.
little() {
    local corpus=scitldr
    [[ $study == *mts-dialog ]] && corpus=mts-dialog
    xzcat corpora/$corpus/test*.jsonl.xz | save $corpus-test.jsonl
    xzcat corpora/$corpus/train.jsonl.xz | sed -n 1,400p | save $corpus-400.jsonl
    folder $corpus --lowercase --train corpora/$corpus/train.jsonl.xz \
        --valid corpora/$corpus/valid.jsonl.xz --test $corpus-test.jsonl
    plan "$@" data=data/$corpus valid=corpora/$corpus/valid.jsonl.xz test=$corpus-test.jsonl
}

# We have no training split of these corpora, so the validation split stands in for it.
language() {
    folder "$study" --lang "$1" --train "corpora/$study/valid.jsonl.xz" --split 90/10/0 \
        --test "corpora/$study/test.jsonl.xz"
    cbsum baseline lead -n "$2" "corpora/$study/test.jsonl.xz" --output "$study-lead.jsonl"
    plan languages "data=data/$study" "references=corpora/$study/test.jsonl.xz" \
        "opening=$study-lead.jsonl" "${@:3}"
}

case $study in
scale-medium) scale ;;
scale-small) scale arch=cbsum_small vocabulary=10000 source=200 rate=3e-3 ;;
scale-paper) scale arch=cbsum vocabulary=50000 rate=1e-3 ;;
news-model)
    mkdir -p models/first
    git -C "$root" archive 8fa3cd5:fairseq_cbsum/news_model | tar -x -C models/first
    news news-first --vocab models/first
    plan news-model
    ;;
news-card)
    for corpus in cnndm cnn-raw; do
        folder $corpus-test --vocab "$root/fairseq_cbsum/news_model" --test corpora/$corpus/test.jsonl.xz
        cbsum baseline lead corpora/$corpus/test.jsonl.xz --output $corpus-lead.jsonl
    done
    on_the_packages_model
    ;;
news-settings)
    xzcat corpora/cnndm/valid.jsonl.xz | sed -n 1,1000p | save valid-1000.jsonl
    folder valid-1000 --vocab "$root/fairseq_cbsum/news_model" --test valid-1000.jsonl
    on_the_packages_model
    ;;
scratch-scitldr) little little-data ;;
scratch-mts-dialog) little little-data updates=400 longest=200 ;;
lstm-scitldr | lstm-mts-dialog) little little-data-lstm ;;
adapt-scitldr | adapt-mts-dialog) little little-data-adapt "pairs=${study#adapt-}-400.jsonl" ;;
pretrained)
    folder scitldr-raw --pretokenized --train corpora/scitldr/train.jsonl.xz \
        --valid corpora/scitldr/valid.jsonl.xz --test corpora/scitldr/test.jsonl.xz
    plan pretrained
    ;;
fast-training)
    xzcat corpora/cnndm/train-00.jsonl.xz | sed -n 1,3200p | save train-3200.jsonl
    xzcat corpora/cnndm/valid.jsonl.xz | sed -n 1,500p | save valid-500.jsonl
    folder news-3200 --train train-3200.jsonl --valid valid-500.jsonl
    plan fast-training
    ;;
csl) language zh 1 ;;
klexikon) language de 20 shortest=228 longest=400 ;;
authors-outputs)
    for system in Pointer-Generator Closed-book-decoder; do
        xzgrep "\"system\": \"$system\"" corpora/thumb/outputs.jsonl.xz > $system.jsonl
    done
    folder thumb --lowercase --style ptb --summary-field summary \
        --train corpora/thumb/test.jsonl.xz --test corpora/thumb/test.jsonl.xz
    plan authors-outputs
    ;;
*) usage ;;
esac
