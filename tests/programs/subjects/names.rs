// A procedure whose symbol is mangled.
mod geometry {
    #[inline(never)]
    pub fn area(side: usize) -> usize {
        side * side + 1000
    }
}

fn main() {
    println!("{}", geometry::area(std::env::args().count()));
}
