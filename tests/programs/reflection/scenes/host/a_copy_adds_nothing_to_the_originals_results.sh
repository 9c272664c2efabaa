calls() { run report $1 --format json | grep -o '"name":"add_marker"[^}]*' | grep -o '"count":[0-9]*' | head -n 1; }
# The copy forks too, as a child may take counters of its own.
use_copy() {
  copy "$@"
  echo $(ask $twin call) $(ask $twin keep | tail -n 1) $(ask $twin call)
  end_copy
}
use_both() {
  ask mirror.sock call >/dev/null
  run dump -p $original -o core
  use_copy reflect -p $original
  use_copy resume core
  ask mirror.sock call >/dev/null
}

for how in count 'trace --only add_marker --size-limit 1M' 'trace --only add_marker'; do
  rm -rf regraft.data changed
  run $how mirror -o changed
  start plain ./changed
  use_both | uniq
  stop
  calls regraft.data
done
#> 424243 child: 7 424243
#> "count":2
#> 424243 child: 7 424243
#> "count":2
#> 424243 child: 7 424243
#> "count":2

for how in count trace; do
  start plain ./mirror
  run $how -p $original --only add_marker --keep --data $how
  use_both | uniq
  run detach -p $original --data $how
  stop
  calls $how
done
#> 424243 child: 7 424243
#> "count":2
#> 424243 child: 7 424243
#> "count":2
