# In a container, the target and regraft get their filter from one source.
[ "$1" = inside ] || exec ./confine container /bin/busybox sh "$0" inside
start plain ./mirror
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
