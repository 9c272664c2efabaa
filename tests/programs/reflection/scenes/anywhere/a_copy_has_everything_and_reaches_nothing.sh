start plain ./mirror
cat /proc/$original/maps >maps
# After this stop, the kernel no longer says which call the sleeping thread is in.
run scan -p $original --text nowhere-$$ --limit 1 >/dev/null
copy reflect -p $original
has_everything $twin
#> has everything
ask $tcp_twin harm
#> seems written: 1 new new
#> unlink: 0, chmod: 0, fifo: 0
#> connect: 0 0, segment: 0
is_unharmed
#> unharmed
end_copy
sed -n 's/1:[0-9]* /1 /; s|/.*/||; s/unlinkat/unlink/; s/^denied: //p' copy.err
#> connect 127.0.0.1 (once)
#> connect mirror.sock (once)
#> fchmod input (once)
#> flock input (once)
#> openat created (once)
#> openat fifo (once)
#> unlink victim (once)
has_ended $copy && [ ! -e $twin ] && echo gone
#> gone
diff maps /proc/$original/maps

# The same words do have an effect on the original.
has_everything mirror.sock 0
#> has everything
ask mirror.sock harm
#> seems written: 1 new new
#> unlink: 1, chmod: 1, fifo: 1
#> connect: 1 1, segment: 1
ask mirror.sock look
#> memory: new new new
#> files: journal 3, database new, offset 9, mode 600, locked 1, created 1, victim 0
#> signalled 1, children 0, wrong 0, woken 0
