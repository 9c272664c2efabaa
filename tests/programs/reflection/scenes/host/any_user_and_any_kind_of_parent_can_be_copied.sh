# Needs root, to make a pid namespace without a user namespace.
for situation in user first reaper; do
  start $situation ./mirror
  grep ^CapEff /proc/$original/status >capabilities
  copy reflect -p $original
  grep -h ^CapEff /proc/$copy/task/*/status | sort -u | diff capabilities -
  echo "$situation: $(has_everything $twin), $(ask $twin harm | tail -n 1)"
  end_copy
  run dump -p $original -o $situation.core
  is_unharmed
  stop
done
#> user: has everything, connect: 0 0, segment: 0
#> unharmed
#> first: has everything, connect: 0 0, segment: 0
#> unharmed
#> reaper: has everything, connect: 0 0, segment: 0
#> unharmed
