start plain ./leaky
run dump -p $original -o before.core
run leaks before.core | awk '/0x/ { $4 = ""; if ($2 > 1) print }'
#> 150,000 30 5,000  data
#> 5,000 25 200  text, such as "SELECT * FROM orders"
#> 2,240 40 56  shop::Order
#> 880 10 88  data
kill -USR1 $original
await test -s grown
run leaks -p $original --since before.core | sed -n '/^Growth/,$p' | awk '/0x/ { print $2, $3 } /dev/ { print $1, $2 }'
#> 500 88
#> 3 /dev/zero
