start plain ./mirror
is_alone() { [ "$(grep -ls "$PWD/mirror$" /proc/[0-9]*/maps | wc -l)" = 1 ]; }
for delay in $(seq 0 400 24000); do
  ./confine plain "$regraft" reflect -p $original >/dev/null 2>&1 &
  usleep $delay
  kill -KILL $!
  wait $! 2>/dev/null
done
await is_alone
# Nobody was left to hide the EINTR with which a stop ends an epoll_wait.
ask mirror.sock look | sed 's/, woken.*//'
#> memory: old old old
#> files: journal 0, database old, offset 3, mode 644, locked 0, created 0, victim 1
#> signalled 0, children 0, wrong 0
ask mirror.sock keep | tail -n 1
#> child: 7
