//! SHA-256, as `sha256sum` prints it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ring::digest::{Context, SHA256};

/// Sums what is read through it.
pub(crate) struct Summing<R>(R, Context);

impl<R: Read> Summing<R> {
    pub fn new(input: R) -> Self {
        Self(input, Context::new(&SHA256))
    }

    pub fn finish(self) -> String {
        hex::encode(self.1.finish())
    }
}

impl<R: Read> Read for Summing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| self.1.update(&buffer[..length]))
    }
}

pub fn sha256_of(path: &Path) -> io::Result<String> {
    let mut file = Summing::new(File::open(path)?);
    io::copy(&mut file, &mut io::sink()).map(|_| file.finish())
}
