for limits in 40:100 40:40; do
  start plain /usr/bin/prlimit --nofile=$limits ./mirror
  ask mirror.sock fill
  copy reflect -p $original
  echo $(ls /proc/$copy/fd | wc -l) $(awk '/open files/ { print $4 }' /proc/$copy/limits) $(ask $twin talk)
  end_copy
  stop
done
#> 39 40 pair: hey
#> 39 40 pair: hey
