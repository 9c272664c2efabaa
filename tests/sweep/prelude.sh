# What the commands of trials.txt can use. Each starts in a folder that holds `text`, a log of 400 KiB, and `input.c`.
set -o errexit -o pipefail
umask 022
export HOME=/tmp TZ=UTC SOURCE_DATE_EPOCH=0 PYTHONHASHSEED=0 PYTHONDONTWRITEBYTECODE=1 PERL_HASH_SEED=0
workloads=/run/tests/workloads
programs=/run/tests/programs

# Stock files that the sweep does not rewrite, so that they are the same input before and after.
archive=/usr/lib/x86_64-linux-gnu/libresolv.a
object=/usr/lib/x86_64-linux-gnu/gcrt1.o
foreign=/usr/aarch64-linux-gnu/lib/libresolv.so.2

graph() {
  echo 'digraph G { subgraph cluster_0 { a -> b -> c } a -> d [label=x]; d -> c; c -> a; e -> f; a -> c; b -> e }'
}

catalogue() {
  printf 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
  head -n 200 text | sed 's/\([^ ]*\) \(.*\)/\nmsgid "\1"\nmsgstr "\2"/'
}

# A module of LLVM's IR, for a target.
module() { clang-19 --target="${1:-x86_64}-linux-gnu" -O1 -g -S -emit-llvm input.c -o -; }

file_system() {
  mkdir tree && cp -p text input.c tree && touch -d @1 tree tree/*
  local id=11111111-2222-3333-4444-555555555555
  E2FSPROGS_FAKE_TIME=1 mke2fs -q -t ext4 -U $id -E hash_seed=$id image 4M >/dev/null
  trap 'rm image' EXIT
}

# Runs one module of CPython's tests, with no optional resource such as the network, and gives the verdicts.
cpython() {
  $p -m test --verbose "test_$1" 2>&1 | sed -nE 's/^(Ran [0-9]+ tests?) in .*/\1/p; /^(OK|FAILED|FAIL:|ERROR:)/p'
}
