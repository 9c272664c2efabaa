# Needs root, to make a pid namespace without a user namespace.
start first ./mirror
children() { cat /proc/$original/task/*/children; }
for command in 'dump -o core' detach; do
  copy reflect -p $original
  keeper=$(echo $(children))
  kill -KILL $tool
  await has_ended $keeper
  echo $(children | wc -w) $(run $command -p $original) $(children | wc -w)
done
#> 1 0
#> 1 0
is_unharmed
#> unharmed
