ulimit -c unlimited
start plain ./leaky
kill -ABRT $original
wait $original 2>/dev/null
mv core kernel.core
run leaks kernel.core | grep -o 'in 106 blocks'
#> in 106 blocks
