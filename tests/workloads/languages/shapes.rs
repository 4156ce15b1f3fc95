// A function in a module, and a method of a trait.
mod geometry {
    pub trait Area {
        fn area(&self) -> usize;
    }
    pub struct Square(pub usize);
    impl Area for Square {
        fn area(&self) -> usize {
            square(self.0)
        }
    }
    pub fn square(side: usize) -> usize {
        side * side
    }
}

fn main() {
    use geometry::Area;
    println!("{}", geometry::Square(std::env::args().count()).area());
}
