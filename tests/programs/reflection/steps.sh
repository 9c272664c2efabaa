# What the scenes share. They need only busybox, so they run on the AArch64 kernel too.
# The programs of this folder are in the working one, and `regraft` is on the PATH.
regraft=$(command -v regraft) started= operator=plain
trap 'kill -KILL $started 2>/dev/null' EXIT
chmod 777 .

await() {
  tries=0
  until "$@"; do
    [ $((tries += 1)) -lt 6000 ] || { echo "gave up on: $*"; exit 1; }
    usleep 20000
  done
}

has_ended() { ! grep -q 'State:.*[RSDTt] (' "/proc/$1/status" 2>/dev/null; }
has_lines() { [ "$(wc -l <"$1")" -ge "$2" ] || has_ended "$3"; }

# start SITUATION COMMAND...: sets $original. regraft then runs as the same user.
start() {
  rm -f ready fifo mirror.sock created input journal database victim mapped
  case $1 in user) operator=$1 ;; *) operator=plain ;; esac
  ./confine "$@" </dev/null >/dev/null 2>&1 &
  original=$! launcher=$!
  await test -s ready
  [ "$1" != first ] || original=$(grep -ls "^PPid:.$launcher$" /proc/[0-9]*/status | cut -d/ -f3)
  started="$launcher $original"
}

stop() {
  kill -KILL "$original"
  wait "$launcher" 2>/dev/null
  started=
}

# Shows only what goes wrong.
run() { ./confine $operator "$regraft" "$@" 2>errors || { echo "status $?"; cat errors; }; }

# copy ARGUMENTS...: starts regraft with --listen, and sets $tool, $copy, $twin and $tcp_twin.
copy() {
  : >copy.out
  ./confine $operator "$regraft" "$@" --listen >>copy.out 2>copy.err &
  tool=$!
  started="$started $tool"
  await has_lines copy.out 3 $tool
  [ -s copy.out ] || { cat copy.err; exit 1; }
  copy=$(head -n 1 copy.out)
  twin=$(sed -n 's/^mirror.sock -> //p' copy.out)
  tcp_twin=$(sed -n 's/^127.0.0.1:[0-9]* -> //p' copy.out)
}

end_copy() {
  kill -TERM "$tool"
  wait "$tool" || cat copy.err
}

ask() { ./mirror "$@"; }

# same WHAT: says WHAT if the standard input is as the file `expected`.
same() { diff expected - && echo "$1"; }

# has_everything ADDRESS [0]: only in the original is the memory that a fork wipes not wiped.
has_everything() {
  cat >expected <<END
threads: wrong 0, woken 0, own 1, same id 1
a thread's end: joined 1, lock freed 1
file: two then end
pipe: old then new
event: 5, ticks: 1
timers: 5000 6000
signal on its stack: 1
memory: old old old old, wiped ${2:-1}
clock: 1, break: 1, stack: 500
child: 7
END
  ask "$1" keep | same "has everything"
}

is_unharmed() {
  cat >expected <<END
memory: old old old
files: journal 0, database old, offset 3, mode 644, locked 0, created 0, victim 1
signalled 0, children 0, wrong 0, woken 0
END
  ask mirror.sock look | same unharmed
}
