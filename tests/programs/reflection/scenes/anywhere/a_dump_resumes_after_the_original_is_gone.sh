for situation in user first; do
  start $situation ./mirror
  run dump -p $original -o $situation.core.zst
  stop
  copy resume $situation.core.zst
  has_everything $twin
  ask $twin harm | tail -n 2
  tr '\0' '\n' </proc/$copy/cmdline
  basename $(readlink /proc/$copy/exe)
  ask $twin quit
  wait $tool
  grep exited copy.err
done
#> has everything
#> unlink: 0, chmod: 0, fifo: 0
#> connect: 0 0, segment: 0
#> ./mirror
#> mirror
#> the copy exited with 9
#> has everything
#> unlink: 0, chmod: 0, fifo: 0
#> connect: 0 0, segment: 0
#> ./mirror
#> mirror
#> the copy exited with 9
