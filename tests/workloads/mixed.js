// Makes V8 walk stacks through its built-in code: collections, throws, deoptimising and callbacks.
let total = 0;
const mix = (value) => { total = (total * 31 + value) % 1000000007; };
const add = (a, b) => a + b;
for (let i = 0; i < 200000; i++) mix(add(i, 1));
mix(add("no longer", " a number").length);
for (let round = 0; round < 20; round++) {
  const items = Array.from({ length: 5000 }, (_, i) => ({ key: (i * 7919) % 1009, text: `w${i}` }));
  items.sort((a, b) => a.key - b.key);
  mix(JSON.stringify(items).replace(/w(\d+)/g, (_, digits) => digits).length);
  try {
    items.forEach((item) => { if (item.key > 500) throw new RangeError(item.text); });
  } catch (error) {
    mix(error.stack.split("\n").length);
  }
}
Promise.resolve().then(() => console.log(total));
