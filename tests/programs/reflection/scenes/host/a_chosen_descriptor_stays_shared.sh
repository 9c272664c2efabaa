start plain ./mirror
journal=$(ls -l /proc/$original/fd | awk '/journal$/ { print $(NF - 2) }')
copy reflect -p $original --share-fd $journal
ask $twin harm >/dev/null
end_copy
echo "$(cat journal) $(cat database)"
#> new old
run reflect -p $original --share-fd 99 | sed 's/[0-9]*: it/: it/'
#> status 1
#> regraft: cannot reflect : it has no descriptor 99 to share
