start plain ./mirror
copy reflect -p $original
has_read() { ask $1 look | grep -q "woken $2$"; }
ask $twin yell
for byte in $(seq 20); do printf x >fifo; done
await has_read mirror.sock 20
has_read $twin 0 && echo "the copy read nothing"
#> the copy read nothing
end_copy
grep -o 'denied: write.*' copy.err | sed 's|/.*/||'
#> denied: write fifo (1,000,000 bytes)
