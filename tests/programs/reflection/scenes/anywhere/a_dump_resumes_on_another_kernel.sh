start plain ./mirror
run dump -p $original -o core
stop
# Only the first mention is in the saved vDSO that is compared with this kernel's.
offset=$(strings -t d core | awk '/linux-vdso/ { print $1 + index($2, "linux-vdso") - 1; exit }')
printf L | dd of=core bs=1 seek=$offset conv=notrunc 2>/dev/null
copy resume core
has_everything $twin
#> has everything
grep -c 'r-xp 00000000 00:00 0 *$' /proc/$copy/maps
#> 2
end_copy
