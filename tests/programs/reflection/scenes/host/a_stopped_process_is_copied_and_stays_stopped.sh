start plain ./mirror
kill -STOP $original
await grep -q 'State:.T' /proc/$original/status
run dump -p $original -o core
copy reflect -p $original
ask $twin talk
#> pair: hey
end_copy
await grep -q 'State:.T' /proc/$original/status
kill -CONT $original
ask mirror.sock talk
#> pair: hey
