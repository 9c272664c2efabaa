echo 1 >/proc/sys/kernel/yama/ptrace_scope
rm -f ready yama.core
./confine user /bin/busybox sh -c "./leaky >/dev/null & echo \$! >child; until [ -s ready ]; do usleep 20000; done
  exec $regraft dump -p \$! -o yama.core" 2>&1 >/dev/null | grep -m 1 -o 'threads of\|regraft: cannot.*' &
await test -s child
started=$(cat child)
await test -e yama.core
echo 0 >/proc/sys/kernel/yama/ptrace_scope
kill $started
wait
#> threads of
