# Scenes in which regraft stops ./stopped. The arguments name those to play. Emulated machines play them too, with a
# longer WAIT, in seconds, so that regraft still looks more often than a time-out passes.
set -e
WAIT=${WAIT:-2}
fail() { echo "$scene: $*"; cat log; exit 1; }
ask() {
  echo "$1" >&3
  read -r answer <&4 || fail "the target has died"
  case $answer in wrong*) fail "$answer" ;; esac
}
start() { rm -f in out; mkfifo in out; ./stopped "$@" <in >out 2>/dev/null & pid=$!; exec 3>in 4<out; ask mark; }
look() { regraft "$@" -p $pid >log 2>&1 3>&- 4<&- || fail "regraft $* failed"; }
refused() {
  words=$1
  shift
  ! "$@" -p $pid >log 2>&1 3>&- 4<&- && grep -q "$words" log || fail "$* was not refused"
}
# Repeats a command until each of the target's workers has finished a round.
until_advanced() {
  ask mark
  for _ in $(seq 400); do
    "$@"
    ask again
    [ "$answer" = waiting ] || return 0
  done
  fail "the target starves"
}
advance() { until_advanced sleep 0.2; }
count() { look count --for 1ms; }

threads_starves_no_wait() { start waits $WAIT; until_advanced look threads; }
count_starves_no_wait() { start waits $WAIT; until_advanced count; }
dump_starves_no_wait() { start waits $WAIT; until_advanced look dump -o core; rm core; }
waits_survive_a_filter_that_kills_at_restarts() { start forbid restarts waits $WAIT; until_advanced count; }

transfers_stay_whole() {
  start transfers
  advance
  for _ in 1 2 3; do count; done
  look dump -o core
  rm core
  advance
}

a_stalled_write_is_not_cut_short() {
  start transfers
  advance
  ask freeze
  sleep 1
  count
  look dump -o core
  rm core
  look threads
  [ "$(grep -c produce log)" -ge 5 ] || fail "the writers' stacks are lost"
  look count --keep
  ask thaw
  advance
  ask freeze
  sleep 1
  look detach
  ask thaw
  advance
}

ignored_signals_cut_no_watched_write_short() {
  start pipe
  regraft watch --data caught -p $pid >log 2>&1 3>&- 4<&- &
  watcher=$!
  until grep -q attached log; do
    kill -0 $watcher || fail "regraft watch failed"
    sleep 0.1
  done
  for _ in $(seq 30); do kill -WINCH $pid; sleep 0.02; done
  advance
  kill $watcher
  wait $watcher
  advance
}

# Each round finds the writer stalled anew.
stalled_writes_leave_one_stub() {
  start pipe
  for round in 1 2 3 4 5; do
    advance
    ask freeze
    look scan --text nothing
    grep 'r-xp 00000000 00:00 0 *$' /proc/$pid/maps >stubs$round || :
    ask thaw
  done
  advance
  [ -s stubs5 ] && cmp -s stubs4 stubs5 || fail "its stubs are $(cat stubs4), and then $(cat stubs5)"
}

a_fibers_stalled_write_is_not_cut_short() {
  start fiber-pipe
  advance
  ask freeze
  count
  look threads
  grep -q produce log || fail "the writer's stack is lost"
  ask thaw
  advance
}

# The C library's write is in the patch, which goes while the handler stands on the stub.
a_handler_returns_through_a_stub() {
  start pipe
  look count --keep --component 'libc.so*'
  advance
  ask freeze
  look dump -o core
  rm core
  kill -USR1 $pid
  look detach
  ask thaw
  advance
}

a_stalled_write_under_a_filter_is_not_cut_short() {
  start forbid acct pipe
  advance
  ask freeze
  look dump -o core
  rm core
  ask thaw
  advance
}

a_write_that_a_filter_would_leave_short_is_refused() {
  start forbid code pipe
  advance
  ask freeze
  refused 'cut short' regraft dump -o core
  look dump -o core --override-seccomp
  rm core
  ask thaw
  advance
}

preempted_fibers_go_on() {
  start fibers "$@"
  advance
  for command in 'count --keep' detach; do
    ask freeze
    look $command
    ask thaw
    advance
    advance
  done
  count
  advance
}

fibers_on_local_arrays_go_on() { preempted_fibers_go_on local; }
a_fiber_lends_no_stack() { start edge; advance; count; advance; }
scalable_vectors_are_kept() { start vectors; advance; count; advance; }

# The next three are for a user who cannot read filters.
another_filter_is_not_taken_for_ours() {
  start forbid memfd edge
  refused 'only root' ./stopped forbid acct exec regraft count --for 1ms
  advance
}
our_own_mild_filter_is_trusted() { start edge; count; advance; }
our_own_deadly_filter_is_found() { start edge; refused 'would kill it' regraft count --for 1ms; advance; }

for scene; do
  : >log
  $scene
  exec 3>&- 4<&-
  wait $pid || fail "the target ended with $?"
  echo "$scene"
done
