start plain ./mirror
run reflect -p $original --call 'add_marker(-2, "four")' --call 'strdup("a, b")' --call 'unlink("victim")' |
  sed '1d; s/ = [0-9]* (.*) "/ = "/; /unlink/s/ = .*//'
#> add_marker(-2, "four") = 424244 (0x67934)
#> strdup("a, b") = "a, b"
#> unlink("victim")
grep denied errors | sed s,unlinkat,unlink,
#> denied: unlink victim (once)
run reflect -p $original --call missing | grep 'status\|missing'
#> status 1
#> regraft: the copy has no procedure named missing
is_unharmed
#> unharmed
