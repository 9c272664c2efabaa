start container ./mirror
run reflect -p $original | grep -o 'status 1\|needs namespaces of its own'
#> status 1
#> needs namespaces of its own
run dump -p $original -o core
run scan -p $original --text mirror.sock --limit 1 | wc -l
#> 1
run leaks -p $original | grep -c 'in use'
#> 1
is_unharmed
#> unharmed
