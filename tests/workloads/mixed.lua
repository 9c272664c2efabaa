-- Calls, tables, strings, sorting and errors; prints one checksum. The argument is the rounds.
local rounds = tonumber(arg[1]) or 20
local seed, sum = 12345, 0
local function rnd(n) seed = (seed * 1103515245 + 12345) & 0x7fffffff; return (seed >> 8) % n + 1 end
local function mix(v) sum = (sum * 31 + v) & 0xffffffff end
local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end
local function tree(d) if d == 0 then return {} end return {tree(d - 1), tree(d - 1)} end
local function size(t) return t[1] and 1 + size(t[1]) + size(t[2]) or 1 end
local Vec = {}; Vec.__index = Vec
function Vec.new(x, y) return setmetatable({x = x, y = y}, Vec) end
function Vec.__add(a, b) return Vec.new(a.x + b.x, a.y + b.y) end
function Vec:dot(o) return self.x * o.x + self.y * o.y end
local function risky(i) if i % 4 == 0 then error({code = i}) end return i end
for _ = 1, rounds do
  mix(fib(26)); mix(size(tree(14)))                                   -- calls, GC
  local v, one = Vec.new(0, 0), Vec.new(1, 2)                         -- metamethods
  for _ = 1, 30000 do v = v + one; mix(v:dot(one)) end
  local h = {}                                                        -- tables
  for i = 1, 60000 do local k = rnd(5000) * 7919; h[k] = (h[k] or 0) + i end
  local s = 0; for k, x in pairs(h) do s = s + k * x end; mix(s)
  local w = {}                                                        -- strings
  for i = 1, 10000 do w[i] = string.format("w%d_%x", rnd(9999), i) end
  local text = table.concat(w, " ")
  for a in text:gmatch("w(%d+)_") do mix(#a) end
  mix(select(2, text:upper():gsub("%d%d", "<%0>")))
  local a = {}; for i = 1, 10000 do a[i] = rnd(1000000) end           -- sorting
  table.sort(a, function(x, y) return x > y end); mix(a[1] + a[5000])
  for i = 1, 40000 do local ok, r = pcall(risky, i); mix(ok and r or r.code) end -- pcall
end
print(sum)
