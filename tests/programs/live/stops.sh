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

threads_starves_no_wait() { start waits $WAIT; until_advanced look threads --full; }

# A stop counts as a sleep.
threads_wakes_no_sleeper() {
  start waits 1000
  sleeps() { cat /proc/$pid/task/*/status | grep ^voluntary; }
  until before=$(sleeps) && sleep 0.1 && [ "$before" = "$(sleeps)" ]; do :; done
  look threads
  grep -q wait_for_nothing log && [ "$before" = "$(sleeps)" ] || fail "a thread was woken, or its stack is lost"
}

count_starves_no_wait() { start waits $WAIT; until_advanced count; }
# regraft is told that the kernel is too old for marks in a call's number.
count_starves_no_wait_on_linux_5_4() {
  echo 5.4.0 >release
  count_there() {
    unshare -m sh -c 'mount -B release /proc/sys/kernel/osrelease && regraft count --for 1ms -p $0' $pid >log 2>&1 3>&- 4<&- || fail "regraft count failed"
  }
  start waits $WAIT
  for _ in 1 2; do until_advanced count_there; done
}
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
  start ${1:-pipe}
  regraft watch --data caught -p $pid >log 2>&1 3>&- 4<&- &
  watcher=$!
  until grep -q attached log; do
    kill -0 $watcher || fail "regraft watch failed"
    sleep 0.1
  done
  for _ in $(seq 30); do kill -WINCH $(ls /proc/$pid/task); sleep 0.02; done
  advance
  kill $watcher
  wait $watcher
  advance
}

is_left_alone() {
  start "$@"
  advance
  ask freeze
  look threads --full
  refused 'cut short' regraft dump -o core
  ask thaw
  advance
}
a_read_with_control_data_is_left_alone() { is_left_alone pairs control; }
a_read_up_to_a_low_water_mark_is_left_alone() { is_left_alone pairs mark; }
a_read_of_several_keys_is_left_alone() { is_left_alone pairs terminal; }
a_lingering_close_is_left_alone() { is_left_alone linger; }

an_undo_passes_over_a_thread_that_is_left_alone() {
  start linger
  look count --keep --component stopped --component 'libc.so*'
  advance
  ask freeze
  look detach
  ! grep memfd:regraft- /proc/$pid/maps || fail "the patch is still there"
  ask thaw
  advance
}

our_own_tracer_is_not_stopped() {
  ./stopped trace regraft threads --full -p </dev/null >log 2>&1 && grep -q 'tracing regraft' log || fail "it was stopped"
  start edge
}

# The next four scenes are for a build that cancels its writer.
a_cancelled_writer_runs_its_cleanups() {
  start cancels
  advance
  ask freeze
  refused 'may be cancelled' regraft dump -o core
  ask cancel
}

# Leaves a detach in the background, which stays with the stalled writer.
start_lingering() {
  start cancels
  look count --keep
  advance
  ask freeze
  regraft detach -p $pid >log 2>&1 3>&- 4<&- &
  detacher=$!
  until grep -q 'TracerPid:.[1-9]' /proc/$pid/task/*/status && [ "$(grep -c 'TracerPid:.[1-9]' /proc/$pid/task/*/status | grep -c :1)" = 1 ]; do
    kill -0 $detacher || fail "the writer was left alone"
    sleep 0.1
  done
}

undoing_stays_with_a_writer_that_may_be_cancelled() {
  start_lingering
  sleep 0.5
  ask cancel
  wait $detacher || fail "regraft detach failed"
}

signals_wait_until_no_thread_is_held() {
  start_lingering
  kill -TSTP $detacher
  kill -TERM $detacher
  sleep 0.5
  grep -q 'State:.[RS]' /proc/$detacher/status || fail "regraft did not wait"
  ask thaw
  advance
  kill -CONT $detacher 2>/dev/null || :
  wait $detacher 2>/dev/null && fail "the signal was lost"
  advance
}

ignored_signals_cut_no_cancellable_write_short() { ignored_signals_cut_no_watched_write_short cancels; }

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
fibers_in_a_huge_mapping_go_on_or_are_refused() {
  case $(uname -r) in
    [45].* | 6.[0-6].*) start fibers huge; refused '64 GiB' regraft count --for 1ms ;;
    *) preempted_fibers_go_on huge ;;
  esac
}
fibers_in_shared_memory_are_refused() { start fibers shared; advance; refused 'shared memory' regraft count --for 1ms; advance; }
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
