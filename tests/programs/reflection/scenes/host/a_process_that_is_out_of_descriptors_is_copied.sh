for limits in 40:100 40:40; do
  start plain /usr/bin/prlimit --nofile=$limits ./mirror
  ask mirror.sock fill
  copy reflect -p $original
  echo $(ls /proc/$copy/fd | wc -l) $(awk '/open files/ { print $4 }' /proc/$copy/limits) $(ask $twin talk)
  grep -c "no descriptor to spare" copy.err
  end_copy
  stop
done
#> 39 40 pair: hey
#> 0
#> 39 40 pair: hey
#> 1
