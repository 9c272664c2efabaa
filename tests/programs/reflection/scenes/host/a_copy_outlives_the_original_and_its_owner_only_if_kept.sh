start plain ./mirror
copy reflect -p $original
kill -KILL $tool
await has_ended $copy
rm -r $(dirname $twin)

copy reflect -p $original --keep
wait $tool
started="$started $copy"
stop
started=$copy
# The copy holds none of the original's locks.
./confine plain /usr/bin/flock -n database echo unlocked
#> unlocked
has_everything $twin
#> has everything
ask $twin talk
#> pair: hey
ask $twin harm | tail -n 2
#> unlink: 0, chmod: 0, fifo: 0
#> connect: 0 0, segment: 0
kill -KILL $copy
await test ! -e $twin
