start plain ./mirror
copy reflect -p $original --via env
has_everything $twin
#> has everything
end_copy
run scan -p $original --via env --text mirror.sock --limit 1 | wc -l
#> 1
run leaks -p $original --via env --over 0 | tail -n 1
#> No more descriptors are open.
run dump -p $original --via env -o core
is_unharmed
#> unharmed
stop
copy resume core --via env
has_everything $twin
#> has everything
end_copy
