start user ./mirror
cat /proc/$original/maps >maps
rm -rf regraft.data
run count -p $original --reflect --only series --for 1s
run report --format json | grep -o '"name":"series"[^}]*' | grep -c '"count":[1-9]'
#> 1
diff maps /proc/$original/maps

# Another regraft can probe a copy, though it may not read the copy's filter.
copy reflect -p $original
run count -p $copy --only add_marker --keep --data kept
is_unharmed
#> unharmed
ask $twin call
#> 424243
run detach -p $copy --data kept
run report kept --format json | grep -o '"name":"add_marker"[^}]*' | grep -o '"count":[0-9]*' | head -n 1
#> "count":1
end_copy
