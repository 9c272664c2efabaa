-- Like mixed.lua, but short enough for an emulator to log all that runs.
local seed, sum = 12345, 0
local function rnd(n) seed = (seed * 1103515245 + 12345) & 0x7fffffff; return (seed >> 8) % n + 1 end
local function mix(v) sum = (sum * 31 + v) & 0xffffffff end
local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end
local function tree(d) if d == 0 then return {} end return {tree(d - 1), tree(d - 1)} end
local function size(t) return t[1] and 1 + size(t[1]) + size(t[2]) or 1 end
mix(fib(18)); mix(size(tree(9)))
local counts, words, numbers = {}, {}, {}
for i = 1, 1500 do local k = rnd(200) * 7919; counts[k] = (counts[k] or 0) + i; mix(counts[k]) end
for i = 1, 250 do words[i] = string.format("w%d_%x", rnd(9999), i) end
for digits in table.concat(words, " "):gmatch("w(%d+)_") do mix(#digits) end
for i = 1, 400 do numbers[i] = rnd(1000000) end
table.sort(numbers, function(x, y) return x > y end); mix(numbers[200])
for i = 1, 1000 do mix(select(2, pcall(i % 4 == 0 and error or math.abs, i))) end
print(sum)
