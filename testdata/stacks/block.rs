// Blocks on standard input.
mod shop {
    #[inline(never)]
    pub fn take_order() -> usize {
        std::io::stdin().read_line(&mut String::new()).unwrap_or(0)
    }
}

fn main() {
    std::process::exit(shop::take_order() as i32);
}
