start plain ./mirror
run dump -p $original -o core
stop
refusal() { run resume $1 --for 0 | sed -n "s|$PWD/||; s/^regraft: cannot resume $1: //p"; }

mv input moved
refusal core
#> it had input open: No such file or directory (os error 2)
printf x >input
refusal core
#> it had input open, which has been cut short
mv moved input

mv mirror moved
refusal core
#> cannot open mirror: No such file or directory (os error 2)
cp leaky mirror
refusal core
#> mirror is not the file that it had mapped; put that version there
# Only the build id differs.
cp moved mirror
printf changed | dd of=mirror bs=1 seek=$(($(./confine plain /usr/bin/readelf -SW mirror | sed -n 's/.*build-id *NOTE *[^ ]* \([^ ]*\).*/0x\1/p') + 16)) conv=notrunc 2>/dev/null
refusal core
#> mirror is not the file that it had mapped; put that version there
mv moved mirror

printf sse9 | dd of=core bs=1 seek=$(strings -t d core | awk '$2 == "sse2" { print $1; exit }') conv=notrunc 2>/dev/null
refusal core
#> this processor lacks sse9, which it may be using
