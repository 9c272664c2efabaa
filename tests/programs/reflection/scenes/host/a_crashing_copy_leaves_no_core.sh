rm -f core
ulimit -c unlimited
start plain ./mirror
copy reflect -p $original
ask $twin trap
wait $tool
grep signal copy.err
#> the copy was ended by signal 6
[ ! -e core ] || echo "it left a core"
is_unharmed
#> unharmed
