//! What every byte of a frame or an RDMA message should be. `cuda/send/message.cuh` is the device's
//! copy, and docs/formats.md gives a frame's layout.

use crate::Mismatch;
use crate::pattern::scramble;

/// IEEE 802's first local experimental type, which no host acts on.
pub const ETHER_TYPE: u16 = 0x88b5;

#[derive(Clone, Copy)]
pub struct Messages {
    /// `None` for RDMA.
    pub header: Option<[u64; 2]>,
    pub seed: u64,
}

impl Messages {
    pub fn header(destination: [u8; 6], source: [u8; 6]) -> [u64; 2] {
        let mut header = [0; 2];
        bytemuck::bytes_of_mut(&mut header)[..14]
            .copy_from_slice(&[&destination[..], &source, &ETHER_TYPE.to_be_bytes()].concat());
        header
    }

    /// The queue, sequence number and seed that a frame says it has.
    pub fn claims(frame: &[u8]) -> Option<(u32, u64, u64)> {
        let word = |at: usize| Some(u64::from_le_bytes(*frame.get(at..)?.first_chunk()?));
        let queue = u16::from_be_bytes(*frame.get(14..)?.first_chunk()?);
        Some((queue.into(), word(16)?, word(24)?))
    }

    /// Gives the message's word for each index.
    #[inline]
    pub fn words(self, queue: u32, sequence: u64) -> impl Fn(u64) -> u64 {
        let name = (u64::from(queue) << 48 | sequence) ^ self.seed;
        let base = scramble(name);
        move |index| match (self.header, index) {
            (None, 0) => !name,
            (Some([first, _]), 0) => first,
            (Some([_, second]), 1) => second | u64::from(queue.swap_bytes() >> 16) << 48,
            (Some(_), 2) => sequence % (1 << 48),
            (Some(_), 3) => self.seed,
            _ => scramble(base.wrapping_add(index)),
        }
    }

    pub fn fill(self, queue: u32, sequence: u64, message: &mut [u8]) {
        let word = self.words(queue, sequence);
        for (index, chunk) in (0..).zip(message.chunks_mut(8)) {
            chunk.copy_from_slice(&word(index).to_le_bytes()[..chunk.len()]);
        }
    }

    pub fn compare(self, queue: u32, sequence: u64, message: &[u8]) -> Option<Mismatch> {
        let word = self.words(queue, sequence);
        let (whole, tail) = message.split_at(message.len() / 8 * 8);
        Mismatch::find(whole, &word).or_else(|| {
            let first_word = whole.len() as u64 / 8;
            let mut last = word(first_word).to_le_bytes();
            last[..tail.len()].copy_from_slice(tail);
            Mismatch::find(&last, |_| word(first_word))
                .map(|found| Mismatch { first_word, ..found })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_says_what_it_is_and_no_bit_of_it_can_change_unseen() {
        let messages = Messages { header: Some(Messages::header([1; 6], [2; 6])), seed: 9 };
        let mut frame = [0; 61];
        messages.fill(0x102, 5 << 32, &mut frame);
        assert_eq!(frame[..16], [1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 0x88, 0xb5, 1, 2]);
        assert_eq!(Messages::claims(&frame), Some((0x102, 5 << 32, 9)));
        assert_eq!(messages.compare(0x102, 5 << 32, &frame), None);
        for bit in 0..frame.len() * 8 {
            let mut wrong = frame;
            wrong[bit / 8] ^= 1 << (bit % 8);
            let (queue, sequence, _) = Messages::claims(&wrong).unwrap();
            assert!(messages.compare(queue, sequence, &wrong).is_some(), "{bit}");
        }
    }
}
