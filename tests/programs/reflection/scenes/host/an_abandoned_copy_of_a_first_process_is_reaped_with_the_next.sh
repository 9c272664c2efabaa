# Needs root, to make a pid namespace without a user namespace.
start first ./mirror
children() { cat /proc/$original/task/*/children; }
copy reflect -p $original
keeper=$(echo $(children))
kill -KILL $tool
await has_ended $keeper
children | wc -w
#> 1
run dump -p $original -o core
children | wc -w
#> 0
is_unharmed
#> unharmed
