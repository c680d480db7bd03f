// Iterators, which are inlined many calls deep.
fn main() {
    let count = std::env::args().count() as u64 * 1000;
    let mut squares: Vec<u64> = (0..count).filter(|n| n % 3 == 1).map(|n| n * n % 101).collect();
    squares.sort();
    println!("{}", squares.iter().sum::<u64>());
}
