/// Things that depend on those before them, and so are released last first.
#[derive(Default)]
pub struct Pile<'a>(Vec<Box<dyn FnOnce() + 'a>>);

impl<'a> Pile<'a> {
    pub fn defer(&mut self, release: impl FnOnce() + 'a) {
        self.0.push(Box::new(release));
    }

    pub fn keep<T: 'a>(&mut self, owner: T) {
        self.defer(move || drop(owner));
    }
}

impl Drop for Pile<'_> {
    fn drop(&mut self) {
        self.0.drain(..).rev().for_each(|release| release());
    }
}
