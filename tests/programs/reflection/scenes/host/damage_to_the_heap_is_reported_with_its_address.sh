for how in overflow stale twice; do
  start plain ./leaky $how
  run leaks -p $original --fail-on-finding | sed -n "s/$(cat ready)/BLOCK/p; /^status/p"
  stop
done
#> The heap is damaged at the block BLOCK: its size has been overwritten, perhaps from the block before it.
#> status 3
#> The heap is damaged at the block BLOCK: it is free, and has been written to since.
#> status 3
#> The heap is damaged at the block BLOCK: it has been freed twice.
#> status 3
