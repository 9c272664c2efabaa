mount -t cgroup2 none /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/small
echo 64M >/sys/fs/cgroup/small/memory.max
start plain ./mirror
echo $original >/sys/fs/cgroup/small/cgroup.procs
copy reflect -p $original
ask $twin grow
wait $tool || tail -n 1 copy.err
#> regraft: the copy was ended early, since the original would have run out of memory
grep oom_kill\  /sys/fs/cgroup/small/memory.events
#> oom_kill 0
echo 8M >/sys/fs/cgroup/small/memory.max
run dump -p $original -o core | sed 's/copy [0-9]*/copy/'
#> status 1
#> regraft: cannot copy: a copy's page tables would take 1 MiB, and its cgroup has 0 MiB to spare
is_unharmed
#> unharmed
